#include <netfold/compression/quantization/detail/calibration.h>
#include <netfold/compression/quantization/detail/quantization.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/suspend_tracing.h>

namespace netfold::detail {
namespace {

constexpr const char* kName = "quantization";

/// A hook on a port that its operator writes, as in `out += identity`, costs two copies. Where
/// nothing else reads that tensor, the quantizer goes on the producer's output instead.
InsertionPoint point_for(const Graph& graph, const Placement& placement, PortId id) {
  const Node& node = graph[id.node];
  if (placement.ports.size() == 1 && node.ports[id.port].written &&
      std::ranges::count(node.edges, id.port, &Edge::port) == 1) {
    const Edge& edge = *std::ranges::find(node.edges, id.port, &Edge::port);
    const Node& producer = graph[edge.producer];
    const bool makes_new_tensor = producer.metatype == Metatype::kBatchNorm ||
                                  is_a(producer.metatype, Metatype::kConvolution);

    if (makes_new_tensor && graph.uses(producer.id).size() == 1) {
      return InsertionPoint::operator_post(producer.address, edge.output);
    }
  }
  return InsertionPoint::operator_pre(node.address, id.port);
}

class Quantization : public Algorithm {
 public:
  struct Installed {
    /// Its first port, as `address:port`.
    std::string name;
    std::shared_ptr<Quantizer> quantizer;
    bool is_weight = false;
  };

  Stage stage() const override { return Stage::kFull; }

  AlgorithmStatistics statistics() const override {
    const SuspendTracing suspended;
    AlgorithmStatistics statistics{kName, {{"weight_quantizers", 0}, {"activation_quantizers", 0}}};
    for (const auto& [name, quantizer, is_weight] : installed) {
      const auto end = [&](int32_t level) {
        return quantizer->zero_point().neg().add(level).mul(quantizer->scale());
      };
      ++statistics.values[is_weight ? "weight_quantizers" : "activation_quantizers"];
      statistics.tables[is_weight ? "weights" : "activations"].push_back(
          {name,
           {{"bits", quantizer->bits()},
            {"min", end(quantizer->grid().low).min().item<double>()},
            {"max", end(quantizer->grid().high).max().item<double>()}}});
    }
    statistics.tables["float"] = in_float;
    return statistics;
  }

  std::vector<Installed> installed;
  /// The operators that were left out, each with the reason.
  std::vector<AlgorithmStatistics::Row> in_float;
};

class Builder : public AlgorithmBuilder {
 public:
  explicit Builder(const AlgorithmSetup& setup) : settings_(setup), data_(setup.data) {}

  std::string name() const override { return kName; }
  int priority() const override { return priority::kQuantization; }

  std::shared_ptr<Algorithm> build(Network& draft) override {
    const std::vector<Calibrated> results = calibrate(draft, settings_, data_);
    const Graph graph = draft.graph();
    auto algorithm = std::make_shared<Quantization>();
    std::map<NodeId, std::string> reasons = unplaced_weights(graph, *draft.modules());
    for (const auto& [placement, range, reason, device] : results) {
      if (!range) {
        std::ranges::for_each(placement.ports,
                              [&](const PortId& port) { reasons.emplace(port.node, reason); });
        continue;
      }
      const auto quantizer = std::make_shared<Quantizer>(placement.spec, *range, device);
      for (const auto& [node, port] : placement.ports) {
        draft.register_insertion_command(
            {point_for(graph, placement, {node, port}), quantizer, priority(), "quantizer"});
      }
      const auto& [node, port] = placement.ports[0];
      algorithm->installed.push_back(
          {graph[node].address + ":" + std::to_string(port), quantizer, placement.is_weight});
    }
    if (algorithm->installed.empty()) {
      throw Error("compress",
                  "quantization finds no floating-point convolution, product, embedding "
                  "or recurrent layer outside the ignored scopes.");
    }
    for (const auto& [node, reason] : reasons) {
      algorithm->in_float.push_back({graph[node].address, {}, reason});
    }
    return algorithm;
  }

 private:
  std::map<NodeId, std::string> unplaced_weights(const Graph& graph, const ModuleTree& tree) const {
    std::map<NodeId, std::string> reasons;
    for (const Node& node : graph.nodes()) {
      const auto reads = [&](auto test) { return std::ranges::any_of(node.ports, test); };
      if (node.metatype == Metatype::kUnknown && reads([](const Port& port) {
            return port.weight != kNoWeight && port.shape.size() > 1;
          })) {
        reasons[node.id] = "the operator table has no entry for " + node.op;
      } else if (node.runs_in_eval && multiplies_indices(graph, tree, node)) {
        reasons[node.id] = "it multiplies positions or a mask";
      } else if (!reads([](const Port& port) { return port.channel_axis.has_value(); })) {
        continue;
      } else if (!node.runs_in_eval) {
        reasons[node.id] = "it runs only in training";
      } else if (!settings_.weights.reach.includes(node)) {
        reasons[node.id] = "its scope is ignored";
      }
    }
    return reasons;
  }

  QuantizationSettings settings_;
  Data data_;
};

}  // namespace

std::shared_ptr<AlgorithmBuilder> make_quantization(const AlgorithmSetup& setup) {
  return std::make_shared<Builder>(setup);
}

}  // namespace netfold::detail
