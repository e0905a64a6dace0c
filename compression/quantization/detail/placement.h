#pragma once

#include <netfold/compression/quantization/detail/layers.h>
#include <netfold/compression/quantization/detail/settings.h>

namespace netfold::detail {

/// One quantizer, and the ports that it sits on: a weight's port, or all that read one activation.
struct Placement {
  std::vector<PortId> ports;
  QuantizerSpec spec;
  bool is_weight = false;
  RangeOptions range = {};
  /// It is an activation that SmoothQuant may scale: all its readers are linear layers whose
  /// weights are rounded. Its range is then estimated for each channel.
  bool smoothable = false;
  /// 7 for a weight under `overflow_fix`.
  int max_bits = 8;
};

/// An integer runtime can as well leave the node in float, as it must if it reads infinities.
bool is_optional(const Node& node);

/// The axis of channels in the activations that the node reads.
int64_t channel_axis_of(const Graph& graph, const Node& node);

/// The node is a product of positions or a mask with anything but a parameter, as in a rotary
/// embedding. It stays in float: a calibrated range would clip the positions of longer inputs.
bool multiplies_indices(const Graph& graph, const Node& node);

/// Puts quantizers on the operands of the operators that an integer runtime runs in integers. Since
/// they sit on consumers, none lies inside a chain of convolution, batch norm and activation, and a
/// concatenation's parts have one scale.
std::vector<Placement> place_quantizers(const Graph& graph, const QuantizationSettings& settings);

}  // namespace netfold::detail
