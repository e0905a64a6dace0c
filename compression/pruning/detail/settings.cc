#include <netfold/compression/detail/algorithm_setup.h>
#include <netfold/compression/pruning/detail/settings.h>

#include <cmath>

namespace netfold::detail {

PruningSettings::PruningSettings(const ConfigSection& given) : section(given) {
  constexpr Bounds kShare{.min = 0, .max = 1, .open_max = true};
  constexpr int64_t kDefaultRisingEpochs = 100;
  const ConfigSection params = section.child("params");
  section.allow(AlgorithmSetup::keys({"pruning_init", "params", "initializer"}));
  AlgorithmSetup::initializer(section);
  params.allow({"pruning_target", "pruning_flops_target", "schedule", "pruning_steps",
                "num_init_steps", "filter_importance", "all_weights", "prune_first_conv",
                "prune_downsample_convs"});

  measure = params.has("pruning_flops_target") ? Measure::kMacs : Measure::kChannels;
  if (measure == Measure::kMacs && params.has("pruning_target")) {
    params.fail("pruning_target", "cannot be given together with pruning_flops_target");
  }
  target = params.number(measure == Measure::kMacs ? "pruning_flops_target" : "pruning_target",
                         target, kShare);
  initial = section.number("pruning_init", initial, kShare);
  if (initial > target) {
    section.fail("pruning_init", "is above the target, but removed channels do not come back");
  }

  initial_epochs = params.integer("num_init_steps", initial_epochs, {.min = 0});
  if (params.choice("schedule", params.has("pruning_steps"),
                    {{"baseline", false}, {"exponential", true}})) {
    rising_epochs = params.integer("pruning_steps", kDefaultRisingEpochs, {.min = 0});
  } else if (params.has("pruning_steps")) {
    params.fail("pruning_steps", "applies only to the exponential schedule");
  }

  importance = params.choice("filter_importance", importance,
                             {{"L1", Importance::kL1},
                              {"L2", Importance::kL2},
                              {"geometric_median", Importance::kGeometricMedian},
                              {"taylor", Importance::kTaylor}});
  across_layers = params.boolean("all_weights", across_layers);
  prunes_first = params.boolean("prune_first_conv", prunes_first);
  prunes_strided = params.boolean("prune_downsample_convs", prunes_strided);
}

double PruningSettings::level(int64_t epoch) const {
  const int64_t risen = epoch - initial_epochs;
  if (risen >= rising_epochs) {
    return target;
  }
  if (risen <= 0) {
    return initial;
  }
  const double progress = static_cast<double>(risen) / static_cast<double>(rising_epochs);
  return 1 - ((1 - initial) * std::pow((1 - target) / (1 - initial), progress));
}

SelectionOptions PruningSettings::selection(double level) const {
  // Only Taylor's scores mean the same in every layer.
  const Ranking across =
      importance == Importance::kTaylor ? Ranking::kPerSaving : Ranking::kRelative;
  return {level, measure, across_layers ? across : Ranking::kWithinGroups};
}

}  // namespace netfold::detail
