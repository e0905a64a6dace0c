#include <absl/strings/str_cat.h>
#include <netfold/compression/sparsity/schedule.h>

#include <algorithm>
#include <cmath>
#include <functional>

namespace netfold {
namespace {

constexpr Bounds kLevel{.min = 0, .max = 1, .open_max = true};

void refuse_keys(const ConfigSection& params, const ConfigSection::Names& keys,
                 std::string_view cause) {
  for (const std::string_view key : keys) {
    if (params.has(key)) {
      params.fail(key, cause);
    }
  }
}

}  // namespace

ConfigSection::Names SparsitySchedule::keys() { return {"sparsity_init", "params"}; }

ConfigSection::Names SparsitySchedule::params_keys() {
  return {"schedule",
          "sparsity_target",
          "sparsity_target_epoch",
          "sparsity_freeze_epoch",
          "power",
          "concave",
          "patience",
          "multistep_steps",
          "multistep_sparsity_levels",
          "update_per_optimizer_step",
          "steps_per_epoch"};
}

SparsitySchedule::SparsitySchedule(const ConfigSection& algorithm, Kind default_kind,
                                   double default_initial) {
  const ConfigSection params = algorithm.child("params");
  kind_ = params.choice("schedule", default_kind,
                        {{"polynomial", Kind::kPolynomial},
                         {"exponential", Kind::kExponential},
                         {"multistep", Kind::kMultistep},
                         {"adaptive", Kind::kAdaptive}});
  initial_ = algorithm.number("sparsity_init", default_initial, kLevel);
  freeze_epoch_ = params.integer("sparsity_freeze_epoch", 100, {.min = 0});
  if (kind_ != Kind::kPolynomial) {
    refuse_keys(params, {"power", "concave"}, "applies only to the polynomial schedule");
  }
  if (kind_ != Kind::kAdaptive) {
    refuse_keys(params, {"patience"}, "applies only to the adaptive schedule");
  }
  if (kind_ == Kind::kMultistep || kind_ == Kind::kAdaptive) {
    const std::string cause =
        "does not apply to the " + params.string("schedule", "") + " schedule";
    refuse_keys(params, {"sparsity_target_epoch", "steps_per_epoch"}, cause);
    if (params.boolean("update_per_optimizer_step", false)) {
      params.fail("update_per_optimizer_step", cause);
    }
  }
  if (kind_ == Kind::kMultistep) {
    read_steps(algorithm, params);
  } else {
    read_curve(params);
  }
}

void SparsitySchedule::read_curve(const ConfigSection& params) {
  refuse_keys(params, {"multistep_steps", "multistep_sparsity_levels"},
              "applies only where \"schedule\" is \"multistep\"");
  target_ = params.number("sparsity_target", target_, kLevel);
  target_epoch_ = params.integer("sparsity_target_epoch", target_epoch_, {.min = 0});
  power_ = params.number("power", power_, {.min = 0, .open_min = true});
  concave_ = params.boolean("concave", concave_);
  patience_ = params.integer("patience", patience_, {.min = 1});
  const int64_t steps = params.integer("steps_per_epoch", 0, {.min = 1});
  if (params.boolean("update_per_optimizer_step", false)) {
    if (steps == 0) {
      params.fail("steps_per_epoch", "is needed where \"update_per_optimizer_step\" is true");
    }
    steps_per_epoch_ = steps;
  }
}

void SparsitySchedule::read_steps(const ConfigSection& algorithm, const ConfigSection& params) {
  params.require("multistep_steps");
  params.require("multistep_sparsity_levels");
  steps_ = params.integers("multistep_steps", {.min = 0});
  levels_ = params.numbers("multistep_sparsity_levels", kLevel);
  if (std::ranges::adjacent_find(steps_, std::greater_equal()) != steps_.end()) {
    params.fail("multistep_steps", "must rise from each epoch to the next");
  }
  if (levels_.size() != steps_.size() + 1) {
    params.fail("multistep_sparsity_levels",
                absl::StrCat("has ", levels_.size(), " levels, but ", steps_.size(), " steps need ",
                             steps_.size() + 1));
  }
  target_ = levels_.back();
  if (algorithm.has("sparsity_init") && initial_ != levels_.front()) {
    algorithm.fail("sparsity_init",
                   absl::StrCat("must equal the first multistep level, ", levels_.front()));
  }
  if (params.number("sparsity_target", target_) != target_) {
    params.fail("sparsity_target", absl::StrCat("must equal the last multistep level, ", target_));
  }
}

double SparsitySchedule::highest() const {
  return levels_.empty() ? std::max(initial_, target_) : std::ranges::max(levels_);
}

double SparsitySchedule::adapt(double level, double sparsity, int64_t& epochs_at_level) const {
  constexpr double kRise = 0.05;
  constexpr double kNear = 0.03;
  epochs_at_level += sparsity >= level - kNear ? 1 : 0;
  if (epochs_at_level < patience_) {
    return level;
  }
  epochs_at_level = 0;
  return std::min(level + kRise, target_);
}

double SparsitySchedule::level(int64_t epoch, int64_t step_in_epoch) const {
  if (kind_ == Kind::kAdaptive) {
    return initial_;
  }
  if (kind_ == Kind::kMultistep) {
    return levels_[std::ranges::upper_bound(steps_, epoch) - steps_.begin()];
  }
  auto time = static_cast<double>(epoch);
  if (updates_per_step()) {
    time +=
        std::min(static_cast<double>(step_in_epoch) / static_cast<double>(steps_per_epoch_), 1.0);
  }
  // The ends are returned as given, free of the formulas' rounding.
  if (time >= static_cast<double>(target_epoch_)) {
    return target_;
  }
  if (time <= 0) {
    return initial_;
  }
  const double progress = time / static_cast<double>(target_epoch_);
  if (kind_ == Kind::kExponential) {
    return 1 - (1 - initial_) * std::pow((1 - target_) / (1 - initial_), progress);
  }
  const double rise = target_ - initial_;
  return concave_ ? target_ - rise * std::pow(1 - progress, power_)
                  : initial_ + rise * std::pow(progress, power_);
}

}  // namespace netfold
