#include <netfold/compression/layer_error.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/network_state.h>
#include <netfold/runtime/suspend_tracing.h>

#include <cmath>
#include <deque>
#include <limits>

namespace netfold {
namespace {

/// Pairs the calls of one node in two runs, in order.
class Comparison {
 public:
  void expect(const at::Tensor& output) {
    if (!output.is_meta() && output.layout() == at::kStrided && !output.is_nested()) {
      expected_.push_back(output.detach().clone());
    }
  }

  void compare(const at::Tensor& output) {
    if (expected_.empty()) {
      return;
    }
    const at::Tensor expected = expected_.front().to(at::kCPU, at::kDouble);
    expected_.pop_front();
    // Where sizes depend on values, as after a detector's threshold, they may differ.
    if (expected.sizes() == output.sizes()) {
      signal_ += expected.square().sum().item<double>();
      noise_ += output.to(at::kCPU, at::kDouble).sub(expected).square().sum().item<double>();
      compared_ = true;
    }
  }

  void end_example() { expected_.clear(); }

  std::optional<double> snr_db() const {
    if (!compared_ || !std::isfinite(signal_ + noise_)) {
      return std::nullopt;
    }
    return noise_ == 0 ? std::numeric_limits<double>::infinity()
                       : 10 * std::log10(signal_ / noise_);
  }

 private:
  std::deque<at::Tensor> expected_;
  double signal_ = 0;
  double noise_ = 0;
  bool compared_ = false;
};

/// What the hooks at each point do together.
class Effects {
 public:
  explicit Effects(const Network& net) : tree_(net.modules()) {
    for (const InsertionCommand& command : net.hooks().list()) {
      HookEffect& effect = by_point_[command.point.str()];
      effect = chained(effect, command.hook->effect());
    }
  }

  LayerError of_layer(const Node& node) const {
    LayerError layer{node.address};
    double weights = 0;
    double kept = 0;
    for (int index = 0; std::cmp_less(index, node.ports.size()); ++index) {
      const Port& port = node.ports[index];
      HookEffect effect = at(InsertionPoint::operator_pre(node.address, index));
      if (port.weight != kNoWeight) {
        effect = chained(at(InsertionPoint::weight(tree_->weights()[port.weight].name)), effect);
      }
      if (port.channel_axis) {
        const auto size = static_cast<double>(c10::multiply_integers(port.shape));
        weights += size;
        kept += size * effect.density;
        layer.weight_bits = std::max(layer.weight_bits, effect.bits);
      } else if (port.operand && port.weight == kNoWeight) {
        layer.input_bits = std::max(layer.input_bits, effect.bits);
      }
    }
    layer.sparsity = weights == 0 ? 0 : 1 - kept / weights;
    return layer;
  }

 private:
  static HookEffect chained(const HookEffect& first, const HookEffect& second) {
    return {first.density * second.density, second.bits ? second.bits : first.bits};
  }

  HookEffect at(const InsertionPoint& point) const {
    const auto found = by_point_.find(point.str());
    return found == by_point_.end() ? HookEffect() : found->second;
  }

  std::shared_ptr<const ModuleTree> tree_;
  std::map<std::string, HookEffect> by_point_;
};

bool is_layer(const Node& node) {
  return node.runs_in_eval && !node.outputs.empty() && node.outputs[0].floating &&
         std::ranges::any_of(node.ports, [](const Port& port) {
           return port.channel_axis.has_value() && port.weight != kNoWeight;
         });
}

/// Removing the hooks one by one would plan the rest anew each time.
Network without_hooks(const Network& net) {
  Network bare = net.fork();
  std::static_pointer_cast<detail::NetworkState>(bare.ptr())
      ->change_hooks([](const auto& /*snapshot*/, auto& commands) { commands.clear(); },
                     Detach::kNo);
  return bare;
}

}  // namespace

std::vector<LayerError> layer_errors(const Network& net) {
  constexpr int kLast = std::numeric_limits<int>::max();
  const SuspendTracing suspended;
  const Graph graph = net.graph();
  const Effects effects(net);
  std::vector<LayerError> layers;
  std::deque<Comparison> comparisons;
  Network bare = without_hooks(net);
  Network hooked = net.fork();
  for (const NodeId id : graph.order()) {
    if (!is_layer(graph[id])) {
      continue;
    }
    layers.push_back(effects.of_layer(graph[id]));
    Comparison& comparison = comparisons.emplace_back();
    const auto point = InsertionPoint::operator_post(graph[id].address);
    bare.register_insertion_command(
        {point, [&comparison](const at::Tensor& output) { comparison.expect(output); }});
    hooked.register_insertion_command(
        {point, [&comparison](const at::Tensor& output) { comparison.compare(output); }, kLast});
  }
  bare.commit();
  hooked.commit();
  for (const Example& example : net.examples()) {
    try {
      bare.dry_run(example);
      hooked.dry_run(example);
    } catch (const UnrecordedPath&) {  // NOLINT(bugprone-empty-catch)
      // The hooks turned the model onto another branch. The layers before it have been compared.
    }
    std::ranges::for_each(comparisons, &Comparison::end_example);
  }
  for (size_t index = 0; index < layers.size(); ++index) {
    layers[index].snr_db = comparisons[index].snr_db();
  }
  return layers;
}

}  // namespace netfold
