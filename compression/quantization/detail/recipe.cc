#include <netfold/compression/quantization/detail/recipe.h>

#include <set>

namespace netfold::detail {
namespace {

/// Attention and layer norm give a few channels values far above the rest.
bool is_transformer(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(), [](const Node& node) {
    return node.metatype == Metatype::kAttention || node.metatype == Metatype::kMatmul ||
           node.metatype == Metatype::kNormalization;
  });
}

RangeOptions default_range(const Placement& placement, bool transformer) {
  const int bits = placement.spec.bits;
  // On a fine grid, clipping gains next to nothing for a weight's channel, or for one of the
  // channels that smoothing evens out.
  if ((placement.is_weight && bits >= 6) || (placement.smoothable && bits == 8)) {
    return {RangeMethod::kMinMax};
  }
  // In a transformer, the few values that a fine grid would clip are also those that say most.
  return {.method = RangeMethod::kMse,
          .clipping_weight = transformer && bits >= 7 ? 4.0 : 1.0,
          .samples_values = !placement.is_weight};
}

}  // namespace

void choose_ranges(const Graph& graph, const QuantizationSettings& settings,
                   std::span<Placement> placements) {
  const bool transformer = is_transformer(graph);
  // Smoothing changes what a range type means, so one that is asked for is not smoothed unasked.
  const bool smooths = settings.smooth_quant.value_or(!settings.activations.range && transformer);
  std::set<PortId> rounded_weights;
  for (const Placement& placement : placements) {
    if (placement.is_weight) {
      rounded_weights.insert(placement.ports[0]);
    }
  }
  const auto feeds_linear_layer = [&](PortId port) {
    const std::optional<Layer> layer = layer_of(graph, graph[port.node]);
    return layer && !layer->is_convolution && layer->input == port &&
           rounded_weights.contains(layer->weight);
  };
  for (Placement& placement : placements) {
    const bool is_weight = placement.is_weight;
    placement.smoothable =
        smooths && !placement.spec.axis && std::ranges::all_of(placement.ports, feeds_linear_layer);
    RangeOptions& range = placement.range;
    range = (is_weight ? settings.weights : settings.activations)
                .range.value_or(default_range(placement, transformer));
    range.per_channel = placement.spec.axis || placement.smoothable;
    range.knows_noise = !is_weight;
    // Other methods keep a histogram only to estimate the noise.
    range.samples_values |=
        range.method != RangeMethod::kMse && range.method != RangeMethod::kPercentile;
    range.keeps_halves = placement.smoothable;
    range.axis = placement.spec.axis;
    if (!is_weight && !range.axis) {
      const auto layer = std::ranges::find_if(placement.ports, [&](PortId port) {
        return layer_of(graph, graph[port.node]).has_value();
      });
      const PortId reader = layer == placement.ports.end() ? placement.ports[0] : *layer;
      range.axis = channel_axis_of(graph, graph[reader.node]);
    }
  }
}

}  // namespace netfold::detail
