#include <netfold/graph/error.h>
#include <netfold/runtime/hooks/detail/hook_plan.h>
#include <netfold/runtime/hooks/detail/module_edges.h>
#include <torch/csrc/autograd/variable.h>

#include <ranges>

namespace netfold::detail {
namespace {

/// Runs `hook` on the gradient of the tensor that passes through it.
std::shared_ptr<Hook> gradient_hook(std::shared_ptr<Hook> hook) {
  return function_hook([hook = std::move(hook)](const at::Tensor& tensor) {
    if (!tensor.requires_grad() || !at::GradMode::is_enabled()) {
      return at::Tensor();
    }
    at::Tensor tapped = tensor.clone();
    tapped.register_hook([hook](const at::Tensor& gradient) {
      return gradient.defined() ? hook->forward(gradient) : gradient;
    });
    return tapped;
  });
}

class Planner {
 public:
  Planner(HookPlan& plan, const Points& points) : plan_(plan), points_(points) {}

  void add(const InsertionCommand& command, const std::shared_ptr<Hook>& hook) {
    const InsertionPoint& point = command.point;
    if (auto call = std::dynamic_pointer_cast<CallHook>(hook)) {
      add_to_call(command, std::move(call));
    } else if (auto forward = std::dynamic_pointer_cast<ForwardHook>(hook)) {
      if (point.kind != PointKind::kModulePre || points_.tree.find_module(point.address) != 0) {
        throw Error("commit", "a ForwardHook needs the root's module_pre point, which " +
                                  point.str() + " is not.");
      }
      plan_.forwards.push_back(std::move(forward));
    } else if (point.on_operator()) {
      const Place place{points_.graph.at(point.address).id, point.port,
                        point.kind == PointKind::kOperatorPre};
      // Only a pure hook's ports may share a result.
      chain_at(place).push_back(site(command, hook, hook->is_pure() ? 0 : ++private_groups_));
    } else if (point.kind == PointKind::kWeight) {
      plan_.weights.resize(points_.tree.weights().size());
      plan_.weights[points_.tree.find_weight(point.address)].push_back(
          site(command, hook, ++private_groups_));
    } else {
      add_to_module(command, hook);
    }
  }

 private:
  const Site* site(const InsertionCommand& command, const std::shared_ptr<Hook>& hook,
                   uint64_t group) {
    Site*& site = sites_[{hook.get(), group}];
    if (site == nullptr) {
      site = &plan_.sites.emplace_back();
      site->hook = hook;
      site->name = command.name;
      site->index = static_cast<int32_t>(plan_.sites.size()) - 1;
      site->cache = hook->is_pure() ? std::make_unique<WeightCache>(*hook) : nullptr;
      if (hook->samples_in_training()) {
        plan_.sampling.push_back(hook.get());
      }
    }
    ++site->uses;
    return site;
  }

  Chain& chain_at(const Place& place) {
    plan_.nodes.resize(points_.graph.size());
    plan_.guarded[place.node] = true;
    auto& chains = place.is_port ? plan_.nodes[place.node].pre : plan_.nodes[place.node].post;
    chains.resize(std::max<size_t>(chains.size(), place.index + 1));
    return chains[place.index];
  }

  void add_to_call(const InsertionCommand& command, std::shared_ptr<CallHook> hook) {
    const Node* node = command.point.kind == PointKind::kOperatorPre
                           ? &points_.graph.at(command.point.address)
                           : nullptr;
    if (node == nullptr || node->outputs.size() != 1 ||
        std::ranges::any_of(node->ports, &Port::written)) {
      throw Error("commit",
                  "a CallHook needs an operator_pre point of an operator that gives one tensor and "
                  "writes none, which " +
                      command.point.str() + " is not.");
    }
    if (hook->absorbed()) {
      const auto feed = std::ranges::find(node->edges, 0, &Edge::port);
      if (std::ranges::count(node->edges, 0, &Edge::port) != 1 ||
          points_.graph.uses(feed->producer).size() != 1) {
        refuse_to_part(*node);
      }
      plan_.absorbing[feed->producer] = node->id;
      plan_.absorbed[node->id] = feed->producer;
    }
    chain_at({node->id, 0, true});
    plan_.nodes[node->id].calls.push_back(std::move(hook));
  }

  void add_to_module(const InsertionCommand& command, const std::shared_ptr<Hook>& hook) {
    const ModuleId id = points_.tree.find_module(command.point.address);
    if (id == kNoModule) {
      throw Error("Network", "the model no longer has " + command.point.address +
                                 ", where the hook \"" + command.name +
                                 "\" is installed. Remove the hook first.");
    }
    const bool pre = command.point.kind != PointKind::kModulePost;
    plan_.modules.resize(points_.tree.modules().size());
    ModuleHooks& module = plan_.modules[id];
    if (!points_.guesses_scopes) {
      (pre ? module.pre : module.post).push_back(site(command, hook, ++private_groups_));
      return;
    }
    module.on_operators = id != 0;
    std::vector<Scope> paths;
    for (const ModuleInfo& each : points_.tree.modules()) {
      if (each.canonical == id) {
        paths.push_back(each.scope);
      }
    }
    const std::vector<Place> places =
        pre ? module_inputs(points_.graph, paths) : module_outputs(points_.graph, paths);
    if (places.empty()) {
      throw Error("commit", "no recorded operator takes a tensor across the edge of " +
                                command.point.address + ", so its hooks would never run.");
    }
    const uint64_t group = ++private_groups_;
    for (const Place& place : places) {
      chain_at(place).push_back(site(command, hook, mix(group, place.tensor)));
    }
  }

  HookPlan& plan_;
  const Points& points_;
  absl::flat_hash_map<std::pair<const Hook*, uint64_t>, Site*> sites_;
  uint64_t private_groups_ = 0;
};

}  // namespace

void refuse_to_part(const Node& absorbed) {
  throw Error("Network", absorbed.address +
                             " was folded into the operator before it, but on this path one of the "
                             "two is used without the other. Record this input before folding.");
}

HookPlan::HookPlan(std::span<const InsertionCommand> commands, const Points& points)
    : guarded(points.graph.size()) {
  Planner planner(*this, points);
  // Where a module's hooks share an operator with that operator's own, they stay outside them.
  const auto add_all = [&](std::initializer_list<PointKind> kinds) {
    for (const InsertionCommand& command : commands) {
      if (std::ranges::contains(kinds, command.point.kind)) {
        planner.add(command, command.hook);
      }
    }
  };
  add_all({PointKind::kOperatorPost, PointKind::kWeight});
  add_all({PointKind::kModulePost});
  add_all({PointKind::kModulePre});
  // The backward pass meets these in reverse.
  for (const InsertionCommand& command : std::views::reverse(commands)) {
    if (command.point.kind == PointKind::kModuleBackward) {
      planner.add(command, gradient_hook(command.hook));
    }
  }
  add_all({PointKind::kOperatorPre});
}

}  // namespace netfold::detail
