#pragma once

#include <netfold/compression/quantization/detail/settings.h>
#include <netfold/runtime/module_tree.h>

namespace netfold::detail {

struct PortId {
  NodeId node = 0;
  int32_t port = 0;

  auto operator<=>(const PortId&) const = default;
};

/// One quantizer, and the ports that it sits on: a weight's port, or all that read one activation.
struct Placement {
  std::vector<PortId> ports;
  QuantizerSpec spec;
  bool is_weight = false;
};

/// An integer runtime can as well leave the node in float, as it must if it reads infinities.
bool is_optional(const Node& node);

/// The node is a product of positions or a mask with anything but a parameter, as in a rotary
/// embedding. It stays in float: a calibrated range would clip the positions of longer inputs.
bool multiplies_indices(const Graph& graph, const ModuleTree& tree, const Node& node);

/// Puts quantizers on the operands of the operators that an integer runtime runs in integers. Since
/// they sit on consumers, none lies inside a chain of convolution, batch norm and activation, and a
/// concatenation's parts have one scale.
std::vector<Placement> place_quantizers(const Graph& graph, const ModuleTree& tree,
                                        const QuantizationSettings& settings);

}  // namespace netfold::detail
