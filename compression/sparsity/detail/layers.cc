#include <netfold/compression/sparsity/detail/layers.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/suspend_tracing.h>

#include <map>
#include <set>

namespace netfold::detail {
namespace {

/// Whether the views between a stored matrix and this port swap its two axes.
bool is_transposed(const Graph& graph, const Node& node, int port) {
  static const std::set<std::string> kSwaps{"t",       "transpose", "permute", "mT",
                                            "numpy_T", "swapaxes",  "swapdims"};
  const auto edge = std::ranges::find_if(
      node.edges, [&](const Edge& each) { return each.port == port && !each.carried; });
  if (edge == node.edges.end()) {
    return false;
  }
  const Node& producer = graph[edge->producer];
  return kSwaps.contains(producer.op) != is_transposed(graph, producer, 0);
}

std::optional<int64_t> input_axis(const Graph& graph, const Node& node, int index,
                                  const at::Tensor& weight) {
  const Port& port = node.ports[index];
  const int64_t rank = std::ssize(port.shape);
  if (is_a(node.metatype, Metatype::kConvolution)) {
    return weight.sizes() == port.shape ? std::optional<int64_t>(port.channel_axis == 0 ? 1 : 0)
                                        : std::nullopt;
  }
  if (node.metatype == Metatype::kEmbedding || rank < 2) {
    return std::nullopt;
  }
  const bool sums_last = port.channel_axis != rank - 1;
  const int64_t axis = weight.dim() - (sums_last != is_transposed(graph, node, index) ? 1 : 2);
  return weight.size(axis) == port.shape[rank - (sums_last ? 1 : 2)] ? std::optional(axis)
                                                                     : std::nullopt;
}

}  // namespace

std::vector<MaskableWeight> maskable_weights(const Network& net, const Reach& reach,
                                             const std::string& algorithm) {
  const auto tree = net.modules();
  const Graph graph = net.graph();
  std::map<WeightId, MaskableWeight> found;
  std::set<WeightId> ignored;
  for (const Node& node : graph.nodes()) {
    for (int index = 0; std::cmp_less(index, node.ports.size()); ++index) {
      const Port& port = node.ports[index];
      if (!node.runs_in_eval || !port.channel_axis || !port.floating) {
        continue;
      }
      const WeightInfo& weight = tree->weights()[port.weight];
      if (!reach.includes(node)) {
        ignored.insert(port.weight);
      } else if (weight.is_parameter && weight.tensor.dim() > 1 && weight.tensor.numel() > 0) {
        auto& axis = found.try_emplace(port.weight, MaskableWeight{weight.name, weight.tensor})
                         .first->second.input_axis;
        axis = axis ? axis : input_axis(graph, node, index, weight.tensor);
      }
    }
  }
  std::vector<MaskableWeight> weights;
  for (auto& [id, weight] : found) {
    if (!ignored.contains(id)) {
      weights.push_back(std::move(weight));
    }
  }
  if (weights.empty()) {
    throw Error("compress", algorithm +
                                " finds no weight of a convolution, product, embedding or "
                                "recurrent layer outside the ignored scopes.");
  }
  return weights;
}

void MaskedLayers::check(const Restored& saved, const Network& net) const {
  const auto tree = net.modules();
  const auto fits = [&](const Layer& layer) {
    const WeightId id = tree->find_weight(layer.name);
    return id != kNoWeight && tree->weights()[id].tensor.defined() &&
           tree->weights()[id].tensor.sizes() == layer.mask->mask().sizes();
  };
  if (layers_.empty() || !std::ranges::all_of(layers_, fits)) {
    saved.fail("layers", "must hold masks in the shapes of the model's weights");
  }
}

Fields::Field MaskedLayers::saved() const {
  std::vector<Fields> layers;
  for (const auto& [name, mask] : layers_) {
    layers.push_back({{"weight", name}, {"mask", mask}});
  }
  return {"layers", std::move(layers)};
}

void MaskedLayers::install(Network& draft, const std::string& weight,
                           std::shared_ptr<WeightMask> mask) {
  draft.register_insertion_command(
      {InsertionPoint::weight(weight), mask, priority::kSparsity, kHookName});
  layers_.push_back({weight, std::move(mask)});
}

double MaskedLayers::sparsity() const { return statistics("").values.at("sparsity"); }

AlgorithmStatistics MaskedLayers::statistics(const std::string& algorithm) const {
  const SuspendTracing suspended;
  AlgorithmStatistics statistics{algorithm};
  double total = 0;
  double removed = 0;
  for (const auto& [name, mask] : layers_) {
    const auto size = static_cast<double>(mask->mask().numel());
    const double zeros = size - static_cast<double>(mask->kept());
    statistics.tables["weights"].push_back({name, {{"size", size}, {"sparsity", zeros / size}}});
    total += size;
    removed += zeros;
  }
  statistics.values["sparsity"] = removed / total;
  return statistics;
}

}  // namespace netfold::detail
