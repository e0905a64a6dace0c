#pragma once

#include <netfold/graph/graph.h>

namespace netfold::detail {

struct PortId {
  NodeId node = 0;
  int32_t port = 0;

  auto operator<=>(const PortId&) const = default;
};

/// A convolution or a linear layer: each output channel is a weighted sum of input channels.
struct Layer {
  PortId input;
  PortId weight;
  /// The axis of the input's channels, counted from the end.
  int64_t input_axis = -1;
  /// The axis of the weight that they meet. In a matrix, the other one is the output's.
  int64_t weight_axis = 1;
  bool is_convolution = false;
  /// Where its bias is added, or would be if it had one.
  std::optional<PortId> bias = std::nullopt;
};

/// Nothing for any other operator, transposed convolutions included.
std::optional<Layer> layer_of(const Graph& graph, const Node& node);

}  // namespace netfold::detail
