#include <netfold/compression/quantization/detail/bias_correction.h>
#include <netfold/compression/quantization/detail/float_operators.h>
#include <netfold/compression/quantization/detail/installation.h>
#include <netfold/compression/quantization/detail/smoothing.h>

namespace netfold::detail {
namespace {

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

class Installer {
 public:
  Installer(const Network& net, const QuantizationSettings& settings, const Calibration& seen)
      : graph_(net.graph()), settings_(settings), seen_(seen) {
    for (const Calibration::Weight& weight : seen_.weights) {
      weights_[weight.placement.ports[0]] = &weight;
    }
    for (const InsertionCommand& command : net.hooks().list()) {
      if (dynamic_cast<const CallHook*>(command.hook.get()) != nullptr) {
        rewritten_.insert(command.point.address);
      }
    }
  }

  Installation run() {
    for (const auto& [placement, seen] : seen_.activations) {
      const std::vector<float> factors = smooth(placement, seen->estimator());
      install(placement,
              fit_activation(seen->estimator(), placement.spec, seen->device(), factors));
      for (const PortId& port : placement.ports) {
        inputs_[port] = &seen->estimator();
      }
    }
    for (const auto& [placement, seen] : seen_.weights) {
      const PortId port = placement.ports[0];
      const Fitted fitted =
          fit_weights(seen->weights(), placement.spec, placement.range, smoothing_[port]);
      install(placement, fitted);
      result_.parts.back().weights = seen->weights();
      const std::optional<Layer> layer = layer_of(graph_, graph_[port.node]);
      if (settings_.bias_correction && layer && layer->weight == port && fitted.error.defined()) {
        correct_bias(*layer, fitted.error);
      }
    }
    for (const Node& node : graph_.nodes()) {
      const auto known = seen_.reasons.find(node.id);
      const std::string reason = known != seen_.reasons.end()
                                     ? known->second
                                     : float_reason(graph_, node, settings_, rounded_);
      if (!reason.empty()) {
        result_.in_float.push_back({node.address, {}, reason});
      }
    }
    return std::move(result_);
  }

 private:
  /// Returns the activation's factors, and notes those of the weights that it meets.
  std::vector<float> smooth(const Placement& placement, const RangeEstimator& seen) {
    std::vector<PortId> ports;
    std::vector<Reader> readers;
    for (const PortId& port : placement.smoothable ? placement.ports : std::vector<PortId>()) {
      const std::optional<Layer> layer = layer_of(graph_, graph_[port.node]);
      const auto found = layer ? weights_.find(layer->weight) : weights_.end();
      if (!layer || found == weights_.end()) {
        return {};
      }
      const auto& [weight_placement, weight] = *found->second;
      for (const at::Tensor& tensor : weight->weights()) {
        readers.push_back({tensor, weight_placement.spec, layer->weight_axis});
        ports.push_back(layer->weight);
      }
    }
    std::vector<float> factors;
    if (!readers.empty()) {
      factors = smoothing_factors(seen, placement.spec, readers, settings_.smoothing_alpha);
    }
    for (size_t i = 0; !factors.empty() && i < readers.size(); ++i) {
      smoothing_[ports[i]] = weight_smoothing(factors, readers[i]);
    }
    return factors;
  }

  void install(const Placement& placement, const Fitted& fitted) {
    const PortId first = placement.ports[0];
    Installation::Part part{graph_[first.node].address + ":" + std::to_string(first.port),
                            placement.is_weight,
                            {fitted.quantizer, fitted.signal, fitted.noise}};
    for (const PortId& port : placement.ports) {
      part.commands.emplace_back(point_for(graph_, placement, port), fitted.quantizer,
                                 priority::kQuantization, "quantizer");
      rounded_.insert(port);
    }
    result_.parts.push_back(std::move(part));
  }

  void correct_bias(const Layer& layer, const at::Tensor& error) {
    const auto input = inputs_.find(layer.input);
    if (!layer.bias || input == inputs_.end() || seen_.with_factors.contains(layer.input.node)) {
      return;
    }
    const Node& node = graph_[layer.bias->node];
    const Port bias =
        std::cmp_less(layer.bias->port, node.ports.size()) ? node.ports[layer.bias->port] : Port();
    const int64_t rank = std::ssize(graph_[layer.input.node].ports[layer.input.port].shape);
    const int64_t axis = input->second->options().axis.value_or(rank);
    if (bias.written || (axis != layer.input_axis && axis != layer.input_axis + rank)) {
      return;
    }
    const at::Tensor shift = lost_mean(layer, error, input->second->summary());
    if (!shift.defined()) {
      return;
    }
    // A hook on a stored bias is computed once, where one on the call runs every time.
    const bool on_bias = bias.present && !rewritten_.contains(node.address);
    result_.parts.back().commands.emplace_back(
        InsertionPoint::operator_pre(node.address, on_bias ? layer.bias->port : layer.weight.port),
        on_bias ? make_hook(std::make_shared<BiasShift>(shift))
                : std::make_shared<BiasSupply>(shift),
        priority::kQuantization, "bias_correction");
    ++result_.corrected_biases;
  }

  Graph graph_;
  const QuantizationSettings& settings_;
  const Calibration& seen_;
  std::map<PortId, const Calibration::Weight*> weights_;
  std::map<PortId, const RangeEstimator*> inputs_;
  std::map<PortId, at::Tensor> smoothing_;
  std::set<PortId> rounded_;
  /// The addresses of calls whose arguments an earlier hook changes.
  std::set<std::string> rewritten_;
  Installation result_;
};

}  // namespace

Installation plan_installation(const Network& net, const QuantizationSettings& settings,
                               const Calibration& seen) {
  const at::NoGradGuard no_grad;
  return Installer(net, settings, seen).run();
}

void Installation::Part::queue_on(Network& net) const {
  for (const InsertionCommand& command : commands) {
    net.register_insertion_command(command);
  }
}

}  // namespace netfold::detail
