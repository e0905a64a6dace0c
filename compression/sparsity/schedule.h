#pragma once

#include <netfold/compression/config/section.h>

#include <cstdint>
#include <vector>

namespace netfold {

/// The share of weights to remove at each point of training.
class SparsitySchedule {
 public:
  enum class Kind : uint8_t { kPolynomial, kExponential, kMultistep, kAdaptive };

  /// Reads `sparsity_init` from an algorithm's section and the schedule's keys from its `params`.
  /// Refuses a key that the chosen schedule would not obey.
  explicit SparsitySchedule(const ConfigSection& algorithm, Kind default_kind = Kind::kPolynomial,
                            double default_initial = 0);

  /// The keys that the schedule reads from the algorithm's section and from its `params`. The
  /// algorithm passes them to ConfigSection::allow beside its own.
  static ConfigSection::Names keys();
  static ConfigSection::Names params_keys();

  Kind kind() const { return kind_; }

  /// Both count from 0. The step matters only under `update_per_optimizer_step`. An adaptive
  /// schedule gives its first level.
  double level(int64_t epoch, int64_t step_in_epoch = 0) const;
  /// An adaptive schedule's next level, after an epoch at `level` that ended with `sparsity`.
  /// `epochs_at_level` starts at 0, and is kept from call to call.
  double adapt(double level, double sparsity, int64_t& epochs_at_level) const;

  /// True from `sparsity_freeze_epoch` on. Masks then stay as they are, whatever level() says.
  bool frozen(int64_t epoch) const { return epoch >= freeze_epoch_; }

  /// The level at which the schedule ends.
  double target() const { return target_; }
  double highest() const;

  /// True if the level moves within an epoch.
  bool updates_per_step() const { return steps_per_epoch_ > 0; }

 private:
  void read_curve(const ConfigSection& params);

  void read_steps(const ConfigSection& algorithm, const ConfigSection& params);

  Kind kind_;
  double initial_;
  int64_t freeze_epoch_;
  double target_ = 0.5;
  int64_t target_epoch_ = 90;
  double power_ = 0.9;
  bool concave_ = true;
  int64_t patience_ = 1;
  /// 0 where the level moves once an epoch.
  int64_t steps_per_epoch_ = 0;
  std::vector<int64_t> steps_;
  std::vector<double> levels_;
};

}  // namespace netfold
