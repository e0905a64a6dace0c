#pragma once

#include <netfold/compression/detail/algorithm_setup.h>
#include <netfold/compression/quantization/detail/range_estimator.h>
#include <netfold/compression/quantization/precision/detail/goal.h>
#include <netfold/compression/quantization/quantizer.h>
#include <netfold/compression/quantization/reconstruction/detail/options.h>

namespace netfold::detail {

/// What the configuration asks of one tensor.
struct Precision {
  int bits = 8;
  bool symmetric = true;
  bool per_channel = false;
  std::optional<bool> is_signed;
};

/// The settings for weights, or for activations.
struct GroupSettings {
  Precision precision;
  Reach reach;
  /// Later entries win.
  std::vector<std::pair<Selector, ConfigSection>> overrides;
  /// Unset: the recipe chooses for each tensor.
  std::optional<RangeOptions> range;

  Precision precision_at(const Node& node) const;
};

enum class OverflowFix : uint8_t { kDisable, kFirstLayerOnly, kEnable };

/// The section of the algorithm `quantization`, checked.
struct QuantizationSettings {
  explicit QuantizationSettings(const AlgorithmSetup& setup);

  GroupSettings weights;
  GroupSettings activations;
  bool quantize_inputs;
  bool quantize_outputs;
  OverflowFix overflow_fix;
  bool bias_correction;
  /// Unset: the recipe decides from the graph.
  std::optional<bool> smooth_quant;
  /// Unset: each tensor gets the factors that leave the least noise.
  std::optional<double> smoothing_alpha;
  int64_t samples;
  std::optional<ReconstructionOptions> reconstruction;
  std::optional<PrecisionGoal> accuracy_aware;
};

}  // namespace netfold::detail
