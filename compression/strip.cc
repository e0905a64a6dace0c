#include <c10/core/InferenceMode.h>
#include <c10/util/ScopeExit.h>
#include <netfold/compression/folding/detail/folded_hooks.h>
#include <netfold/compression/quantization/detail/bias_correction.h>
#include <netfold/compression/strip.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/hooks/packed_hook.h>
#include <netfold/runtime/suspend_tracing.h>

#include <set>

namespace netfold {
namespace {

using Chain = std::vector<std::shared_ptr<Hook>>;

/// What the hooks make of a weight in eval mode, less the scale of a batch norm that they fold in:
/// the plain model still runs that.
at::Tensor run_chain(const Chain& chain, at::Tensor tensor) {
  for (const auto& hook : chain) {
    const bool switched = hook->is_training();
    const auto restore = c10::make_scope_exit([&] { hook->train(switched); });
    hook->train(false);
    const at::Tensor result = hook->forward(tensor);
    tensor = result.defined() ? result : tensor;
  }
  for (const auto& hook : chain) {
    if (const auto* scaled = dynamic_cast<const detail::ScaledWeight*>(hook.get())) {
      tensor = scaled->unscale(tensor);
    }
  }
  return tensor;
}

class Stripper {
 public:
  explicit Stripper(const Network& net) : net_(net), graph_(net.graph()), tree_(net.modules()) {
    for (const InsertionCommand& command : net.hooks().list()) {
      const InsertionPoint& point = command.point;
      if (point.kind == PointKind::kWeight) {
        on_weights_[tree_->find_weight(point.address)].push_back(command.hook);
      } else if (point.kind == PointKind::kOperatorPre) {
        const NodeId node = graph_.at(point.address).id;
        const bool on_call = dynamic_cast<const CallHook*>(command.hook.get()) != nullptr;
        (on_call ? on_calls_[node] : on_ports_[{node, point.port}]).push_back(command.hook);
        if (const auto packed = std::dynamic_pointer_cast<PackedHook>(command.hook)) {
          on_ports_[{node, point.port}].push_back(make_hook(
              [this, packed, node](const at::Tensor&) { return packed->unpacked(graph_[node]); }));
        }
      }
    }
  }

  std::map<std::string, at::Tensor> run() {
    for (const WeightInfo& weight : tree_->weights()) {
      const auto id = static_cast<WeightId>(masked_.size());
      masked_.push_back(weight.tensor.defined() ? run_chain(on_weights_[id], weight.tensor.detach())
                                                : at::Tensor());
      plain_.push_back(weight.tensor.defined() ? masked_.back().clone() : at::Tensor());
    }
    apply_port_hooks();
    for (const Node& node : graph_.nodes()) {
      move_shifts(node);
    }
    const std::vector<std::string> transient = net_.model()->transient_weights();
    std::map<std::string, at::Tensor> state;
    for (size_t id = 0; id < plain_.size(); ++id) {
      for (const std::string& key : tree_->weights()[id].keys) {
        state[key] = plain_[id];
      }
    }
    std::ranges::for_each(transient, [&](const std::string& key) { state.erase(key); });
    return state;
  }

 private:
  using PortId = std::pair<NodeId, int>;

  /// The plain copy of the weight that the port reads as it is stored, or through casts.
  at::Tensor stored_at(const Node& node, int port) const {
    if (std::cmp_greater_equal(port, node.ports.size()) || node.ports[port].weight == kNoWeight) {
      return {};
    }
    const auto edge = std::ranges::find(node.edges, port, &Edge::port);
    if (edge == node.edges.end()) {
      return plain_[node.ports[port].weight];
    }
    const Node& producer = graph_[edge->producer];
    return producer.metatype == Metatype::kCast && !edge->carried ? stored_at(producer, 0)
                                                                  : at::Tensor();
  }

  /// True if nothing but views and casts lie between a stored weight and the port.
  bool shows_stored(const Node& node, int port) const {
    const auto edge = std::ranges::find(node.edges, port, &Edge::port);
    return edge == node.edges.end() ||
           (!edge->carried && is_transparent(graph_[edge->producer].metatype) &&
            shows_stored(graph_[edge->producer], 0));
  }

  /// A layer's input may come from parameters alone, as a table of positions does, and is still no
  /// weight.
  bool is_weight_port(const Node& node, int port) const {
    const auto could_be = [&](int index) {
      return node.ports[index].channel_axis && node.ports[index].parameter;
    };
    bool has_stored = false;
    for (int index = 0; std::cmp_less(index, node.ports.size()); ++index) {
      has_stored = has_stored || (could_be(index) && shows_stored(node, index));
    }
    return could_be(port) && (!has_stored || shows_stored(node, port));
  }

  void apply_port_hooks() {
    std::set<PortId> viewing;
    for (const auto& [id, chain] : on_ports_) {
      const Port& port = graph_[id.first].ports[id.second];
      if (const at::Tensor plain = stored_at(graph_[id.first], id.second); plain.defined()) {
        plain.copy_(run_chain(chain, masked_[port.weight]));
      } else if (is_weight_port(graph_[id.first], id.second)) {
        viewing.insert(id);
      }
    }
    if (!viewing.empty()) {
      apply_through_views(std::move(viewing));
    }
  }

  /// The graph does not hold a view's arguments, so a run shows which part of its weight each port
  /// reads.
  void apply_through_views(std::set<PortId> ports) {
    net_.require_example("strip");
    Network probe = net_.fork();
    std::map<WeightId, at::Tensor> sources;
    for (const PortId& id : ports) {
      const Node& node = graph_[id.first];
      const WeightId weight = node.ports[id.second].weight;
      // A clone has the layout of the plain copy.
      const auto [source, first] = sources.try_emplace(weight);
      if (first) {
        source->second = masked_[weight].clone();
        probe.register_insertion_command(
            {InsertionPoint::weight(tree_->weights()[weight].name),
             [whole = source->second](const at::Tensor& /*stored*/) { return whole; },
             std::numeric_limits<int>::max()});
      }
      const auto copy_part = [&, id, weight, whole = source->second](const at::Tensor& view) {
        if (view.is_alias_of(whole)) {
          plain_[weight]
              .as_strided(view.sizes(), view.strides(), view.storage_offset())
              .copy_(run_chain(on_ports_[id], view));
          ports.erase(id);
        }
      };
      probe.register_insertion_command({InsertionPoint::operator_pre(node.address, id.second),
                                        copy_part, std::numeric_limits<int>::min()});
    }
    probe.commit();
    for (const Example& example : net_.examples()) {
      probe.dry_run(example);
    }
    if (!ports.empty()) {
      throw Error("strip",
                  "the hooked weight of " + graph_[ports.begin()->first].address +
                      " has no key: it is computed from parameters, as under weight_norm, or no "
                      "example reaches it. "
                      "Remove the parametrization before compressing, or ignore that scope.");
    }
  }

  /// The batch norm that alone reads the node's output, or null.
  const Node* norm_after(const Node& node) const {
    const std::vector<Use> uses = graph_.uses(node.id);
    return uses.size() == 1 && uses[0].node.metatype == Metatype::kBatchNorm &&
                   uses[0].edge.port == 0
               ? &uses[0].node
               : nullptr;
  }

  template <typename T>
  static const T* find(const Chain& hooks) {
    for (const auto& hook : hooks) {
      if (const auto* found = dynamic_cast<const T*>(hook.get())) {
        return found;
      }
    }
    return nullptr;
  }

  /// A folded batch norm's shift, which may have been trained, goes back into the batch norm. So
  /// does the correction of a layer that has no bias of its own.
  void move_shifts(const Node& layer) {
    constexpr int kBiasPort = 2;
    constexpr int kMeanPort = 3;
    const Node* norm = norm_after(layer);
    const at::Tensor mean = norm != nullptr ? stored_at(*norm, kMeanPort) : at::Tensor();
    if (!mean.defined()) {
      return;
    }
    const auto* supplied = find<detail::BiasSupply>(on_calls_[layer.id]);
    const at::Tensor correction =
        supplied != nullptr ? supplied->named_buffers()["shift"] : mean.new_zeros({});
    const auto* folded = find<detail::Folded>(on_calls_[norm->id]);
    const detail::ScaledWeight* scaled = nullptr;
    for (int port = 0; scaled == nullptr && std::cmp_less(port, layer.ports.size()); ++port) {
      scaled = find<detail::ScaledWeight>(on_ports_[{layer.id, port}]);
    }
    if (folded == nullptr || scaled == nullptr) {
      mean.sub_(correction);
      return;
    }
    const auto* biased = find<detail::ShiftedBias>(on_calls_[layer.id]);
    const at::Tensor shift = correction.add(biased != nullptr ? biased->shift() : folded->shift());
    if (const at::Tensor bias = stored_at(*norm, kBiasPort); bias.defined()) {
      bias.copy_(shift.addcmul(scaled->scale(), mean));
    } else {
      mean.copy_(shift.div(scaled->scale()).neg());
    }
  }

  const Network& net_;
  Graph graph_;
  std::shared_ptr<const ModuleTree> tree_;
  std::map<WeightId, Chain> on_weights_;
  std::map<PortId, Chain> on_ports_;
  std::map<NodeId, Chain> on_calls_;
  /// Each weight after its own hooks, and the copy that becomes the result.
  std::vector<at::Tensor> masked_;
  std::vector<at::Tensor> plain_;
};

}  // namespace

std::map<std::string, at::Tensor> strip(const Network& net) {
  const SuspendTracing suspended;
  const c10::InferenceMode normal(false);
  const at::NoGradGuard no_grad;
  return Stripper(net).run();
}

}  // namespace netfold
