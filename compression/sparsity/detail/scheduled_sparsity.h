#pragma once

#include <netfold/compression/sparsity/detail/layers.h>
#include <netfold/compression/sparsity/schedule.h>

namespace netfold::detail {

/// What the sections of the scheduled algorithms have in common.
struct SparsitySettings {
  /// `params_keys` are the algorithm's own.
  SparsitySettings(const ConfigSection& section, SparsitySchedule::Kind default_kind,
                   ConfigSection::Names params_keys = {}, double default_initial = 0);

  ConfigSection section;
  SparsitySchedule schedule;
  /// The level holds for all layers together, and not for each.
  bool global;
};

/// Masks whose level follows a schedule.
class ScheduledSparsity : public Algorithm, public Savable {
 public:
  void epoch_step() final;
  void step() final;
  Stage stage() const final;
  AlgorithmStatistics statistics() const override;
  Saved saved() const override;

 protected:
  /// At epoch 0's level, which the masks do not yet follow.
  ScheduledSparsity(SparsitySettings settings, MaskedLayers layers);
  /// Goes to where `saved` was.
  void resume(const Restored& saved);

  /// Called with each level, before level() gives it.
  virtual void follow(double /*level*/) {}
  /// Called at each epoch from `sparsity_freeze_epoch` on.
  virtual void freeze() {}
  /// Called at each step, with the number of those before it in its epoch.
  virtual void begin_step(int64_t /*epoch*/, int64_t /*step*/) {}

  double level() const { return level_; }
  const SparsitySettings& settings() const { return settings_; }
  const std::vector<MaskedLayers::Layer>& layers() const { return layers_.all(); }

 private:
  std::string name() const { return settings_.section.string("algorithm", ""); }
  void move_to(double level);

  SparsitySettings settings_;
  MaskedLayers layers_;
  double level_;
  /// -1 until the first epoch_step.
  int64_t epoch_ = -1;
  int64_t steps_ = 0;
  /// See SparsitySchedule::adapt.
  int64_t epochs_at_level_ = 0;
};

}  // namespace netfold::detail
