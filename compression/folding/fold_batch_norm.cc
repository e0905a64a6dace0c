#include <c10/core/InferenceMode.h>
#include <netfold/compression/folding/detail/folded_hooks.h>
#include <netfold/compression/folding/fold_batch_norm.h>
#include <netfold/runtime/hooks/detail/transfer_plan.h>
#include <netfold/runtime/operators/operator_table.h>

namespace netfold {
namespace {

constexpr const char* kName = "fold_batch_norm";

/// A layer and its batch norm, with what a dry run showed of their calls.
struct Pair {
  const Node& layer;
  const Node& norm;
  int weight_port;
  at::Tensor scale = {};
  at::Tensor shift = {};
  std::optional<size_t> bias_argument = std::nullopt;
  bool foldable = true;

  void read_layer(const OperatorCall& call) {
    const bool is_addmm = layer.op == "addmm";
    bias_argument = call.schema.argumentIndexWithName(is_addmm ? "self" : "bias");
    foldable = foldable && (!is_addmm || call.argument("beta").toScalar().equal(1));
  }

  void read_norm(const OperatorCall& call) {
    const auto tensor = [&](std::string_view name) {
      return call.argument(name).toOptional<at::Tensor>().value_or(at::Tensor());
    };
    const at::Tensor variance = tensor("running_var");
    foldable = foldable && variance.defined() && !call.argument("training").toBool();
    if (foldable) {
      const at::ScalarType type = c10::promoteTypes(variance.scalar_type(), at::kFloat);
      scale = variance.to(type).add(call.argument("eps").toDouble()).rsqrt();
      scale = tensor("weight").defined() ? scale.mul(tensor("weight")) : scale;
      shift = scale.mul(tensor("running_mean")).neg();
      shift = tensor("bias").defined() ? shift.add(tensor("bias")) : shift;
    }
  }
};

class Reader : public CallHook {
 public:
  Reader(Pair& pair, void (Pair::*read)(const OperatorCall&)) : pair_(pair), read_(read) {}

  at::Tensor rewrite(const c10::FunctionSchema& schema, std::span<c10::IValue> arguments) override {
    (pair_.*read_)({schema, c10::ArrayRef<c10::IValue>(arguments.data(), arguments.size()), {}});
    return {};
  }

 private:
  Pair& pair_;
  void (Pair::*read_)(const OperatorCall&);
};

std::vector<Pair> find_pairs(const Graph& graph, const ScopeFilter& filter) {
  std::unordered_map<WeightId, int> readers;
  for (const Node& node : graph.nodes()) {
    for (const Port& port : node.ports) {
      readers[port.weight] += port.present && !is_transparent(node.metatype) ? 1 : 0;
    }
  }
  const auto own_weight = [&](const Port& port) {
    return port.weight != kNoWeight && readers[port.weight] == 1;
  };
  std::vector<Pair> pairs;
  for (const Node& norm : graph.nodes()) {
    if (norm.op != "batch_norm" || !norm.runs_in_eval ||
        std::ranges::count(norm.edges, 0, &Edge::port) != 1) {
      continue;
    }
    const Node& layer = graph[std::ranges::find(norm.edges, 0, &Edge::port)->producer];
    const auto weight = std::ranges::find_if(
        layer.ports, [](const Port& port) { return port.channel_axis.has_value(); });
    const Shape& shape = norm.ports[0].shape;
    const bool channels_agree =
        weight != layer.ports.end() &&
        weight->shape[weight->channel_axis.value_or(0)] == shape[1] &&
        (is_a(layer.metatype, Metatype::kConvolution)
             ? weight->shape.size() == shape.size() && !layer.op.contains("::")
             : shape.size() == 2 && weight != layer.ports.begin() &&
                   (layer.op == "linear" ||
                    ((layer.op == "addmm" || layer.op == "matmul" || layer.op == "mm") &&
                     weight->channel_axis == 1)));
    const auto unshared = [&](const Port& port) { return !port.present || own_weight(port); };
    if (channels_agree && own_weight(*weight) && graph.uses(layer.id).size() == 1 &&
        std::all_of(norm.ports.begin() + 1, norm.ports.end(), unshared) && filter.includes(layer) &&
        filter.includes(norm)) {
      pairs.push_back({layer, norm, static_cast<int>(weight - layer.ports.begin())});
    }
  }
  return pairs;
}

class Folder : public AlgorithmBuilder {
 public:
  std::string name() const override { return kName; }
  int priority() const override { return priority::kDefault; }

  std::shared_ptr<Algorithm> build(Network& draft) override {
    const Graph graph = draft.graph();
    const std::vector<HookInfo> hooks = draft.hooks().describe();
    std::vector<Pair> pairs;
    for (const Pair& pair : find_pairs(graph, draft.scope_filter())) {
      const auto folded_before = [&](const HookInfo& hook) {
        return hook.owner == kName && hook.point.address == pair.norm.address;
      };
      if (std::ranges::none_of(hooks, folded_before)) {
        pairs.push_back(pair);
      }
    }
    read_calls(draft, pairs);
    const c10::InferenceMode trainable(false);
    for (const Pair& pair : pairs) {
      if (pair.foldable && pair.scale.defined()) {
        move_hooks(draft, pair, hooks);
        install(draft, pair);
        folded.push_back(pair.norm.address);
      }
    }
    return nullptr;
  }

  std::vector<std::string> folded;

 private:
  static void read_calls(const Network& draft, std::vector<Pair>& pairs) {
    Network probe = draft.fork();
    for (Pair& pair : pairs) {
      probe.register_insertion_command(
          {InsertionPoint::operator_pre(pair.layer.address, pair.weight_port),
           std::make_shared<Reader>(pair, &Pair::read_layer)});
      probe.register_insertion_command({InsertionPoint::operator_pre(pair.norm.address),
                                        std::make_shared<Reader>(pair, &Pair::read_norm)});
    }
    probe.commit();
    for (const Example& example : pairs.empty() ? std::vector<Example>() : probe.examples()) {
      probe.dry_run(example);
    }
  }

  static void move_hooks(const Network& draft, const Pair& pair,
                         const std::vector<HookInfo>& hooks) {
    const auto tree = draft.modules();
    const int shared_depth = std::ranges::find(pair.norm.edges, 0, &Edge::port)->shared_depth;
    bool has_hooks = false;
    for (const HookInfo& hook : hooks) {
      const InsertionPoint& point = hook.point;
      const Scope& module = tree->modules()[tree->module_named(hook.module, kName)].scope;
      const bool after =
          point.kind == PointKind::kModulePost || point.kind == PointKind::kOperatorPost;
      const Node& side = after ? pair.layer : pair.norm;
      const auto is_weight = [&](const Port& port) {
        return port.weight == tree->find_weight(point.address);
      };
      const bool between =
          point.on_module() ? module.depth() > shared_depth && module.contains(side.scope)
          : point.on_operator()
              ? point.address == side.address || (point.address == pair.layer.address &&
                                                  pair.layer.ports[point.port].weight != kNoWeight)
              : std::ranges::any_of(pair.norm.ports, is_weight);
      if (between) {
        detail::refuse_change(
            hook.name, point, module,
            "the value that it sees would vanish when " + pair.norm.address + " is folded");
      }
      has_hooks = has_hooks || (point.kind == PointKind::kModulePost && module == pair.norm.scope &&
                                hook.priority);
    }
    // Hooks move only between modules that do nothing else, and only if the layer's call does it
    // all.
    const auto alone = [&](const Node& node) {
      const ModuleId id = tree->find_module(node.scope.str());
      return id != kNoModule && !tree->modules()[id].has_children &&
             std::ranges::none_of(draft.graph().nodes(), [&](const Node& other) {
               return other.scope == node.scope && other.id != node.id && !other.outputs.empty() &&
                      other.outputs[0].weight == kNoWeight;
             });
    };
    if (has_hooks && pair.bias_argument && alone(pair.layer) && alone(pair.norm)) {
      draft.hooks().transfer(
          {.from = {pair.layer.scope.str(), pair.norm.scope.str()}, .to = pair.layer.scope.path()});
    }
  }

  static void install(Network& draft, const Pair& pair) {
    const auto add = [&](const Node& node, int port, std::shared_ptr<Hook> hook, const char* name) {
      draft.register_insertion_command({InsertionPoint::operator_pre(node.address, port),
                                        std::move(hook), priority::kDefault, name});
    };
    const int64_t axis = pair.layer.ports[pair.weight_port].channel_axis.value_or(0);
    add(pair.layer, pair.weight_port, std::make_shared<detail::ScaledWeight>(pair.scale, axis),
        "folded_weight");
    if (pair.bias_argument) {
      add(pair.layer, pair.weight_port,
          std::make_shared<detail::ShiftedBias>(pair.scale, pair.shift, *pair.bias_argument),
          "folded_bias");
    }
    add(pair.norm, 0,
        std::make_shared<detail::Folded>(pair.bias_argument ? at::Tensor() : pair.shift), "folded");
  }
};

}  // namespace

std::vector<std::string> fold_batch_norm(Network& net) {
  const auto folder = std::make_shared<Folder>();
  net.register_algorithm(folder);
  net.commit();
  return folder->folded;
}

}  // namespace netfold
