#include <netfold/compression/quantization/detail/layers.h>

namespace netfold::detail {
namespace {

/// As in `x.matmul(weight) + bias`, which is also how LibTorch spells a linear layer on a sequence.
std::optional<PortId> added_bias(const Graph& graph, const Node& product) {
  const std::vector<Use> uses = graph.uses(product.id);
  if (uses.size() != 1) {
    return std::nullopt;
  }
  const Node& sum = uses[0].node;
  const bool adds_bias = sum.op == "add" && uses[0].edge.port == 0 && sum.ports.size() == 2 &&
                         std::ranges::count(sum.edges, 0, &Edge::port) == 1 &&
                         sum.ports[1].parameter && sum.ports[1].shape.size() == 1;
  return adds_bias ? std::optional(PortId{sum.id, 1}) : std::nullopt;
}

}  // namespace

std::optional<Layer> layer_of(const Graph& graph, const Node& node) {
  const bool is_convolution = is_a(node.metatype, Metatype::kConvolution) &&
                              node.metatype != Metatype::kTransposedConvolution &&
                              !node.op.contains("::");
  const bool is_product = node.op == "mm" || node.op == "matmul";
  const bool is_addmm = node.op == "addmm";
  if (!is_convolution && !is_product && !is_addmm && node.op != "linear") {
    return std::nullopt;
  }
  const int32_t first = is_addmm ? 1 : 0;
  const Port& weight = node.ports[first + 1];
  const int64_t output_axis = is_product || is_addmm ? 1 : 0;
  if (weight.channel_axis != output_axis || node.ports[first].weight != kNoWeight ||
      (!is_convolution && weight.shape.size() != 2)) {
    return std::nullopt;
  }
  Layer layer{{node.id, first},
              {node.id, first + 1},
              1 - std::ssize(weight.shape),
              1 - output_axis,
              is_convolution};
  if (is_product) {
    layer.bias = added_bias(graph, node);
  } else if (!node.op.contains("cudnn")) {
    layer.bias = {node.id, is_addmm ? 0 : 2};
  }
  return layer;
}

}  // namespace netfold::detail
