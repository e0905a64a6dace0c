#pragma once

#include <netfold/compression/config/section.h>
#include <netfold/compression/pruning/detail/importance.h>
#include <netfold/compression/pruning/detail/selection.h>

namespace netfold::detail {

/// The section of a `filter_pruning`.
struct PruningSettings {
  explicit PruningSettings(const ConfigSection& given);

  /// The share to remove in an epoch, counting from 0.
  double level(int64_t epoch) const;
  SelectionOptions selection(double level) const;

  ConfigSection section;
  double initial = 0;
  double target = 0.5;
  Measure measure = Measure::kChannels;
  /// Epochs at the initial level, and from there to the target.
  int64_t initial_epochs = 0;
  int64_t rising_epochs = 0;
  Importance importance = Importance::kL2;
  bool across_layers = false;
  bool prunes_first = false;
  bool prunes_strided = false;
};

}  // namespace netfold::detail
