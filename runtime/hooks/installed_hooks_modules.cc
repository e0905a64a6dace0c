// The parts of InstalledHooks that work by module: hook objects, inspection and transfer.
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/network_state.h>
#include <netfold/runtime/hooks/detail/transfer_plan.h>
#include <netfold/runtime/hooks/installed_hooks.h>
#include <netfold/runtime/suspend_tracing.h>

namespace netfold {
namespace {

using Commands = std::vector<InsertionCommand>;

/// A module's scope, and a test for the sides of its hook object called `name`.
struct Named {
  Named(const detail::Snapshot& snapshot, const std::string& module, std::string name,
        std::string_view function)
      : scope(snapshot.points().resolve(InsertionPoint::module_post(module), function).address),
        name(std::move(name)) {}

  bool operator()(const InsertionCommand& command) const {
    return command.point.on_module() && command.point.address == scope && command.name == name;
  }

  const InsertionCommand& first_in(const Commands& commands, std::string_view function) const {
    const auto found = std::ranges::find_if(commands, *this);
    if (found == commands.end()) {
      std::vector<std::string> names;
      for (const InsertionCommand& command : commands) {
        names.push_back(command.point.address == scope ? command.name : "");
      }
      throw Error(function, scope + " has no hook \"" + name + "\"." + nearest_names(name, names));
    }
    return *found;
  }

  void add_sides(Commands& commands, const std::shared_ptr<ModuleHook>& hook,
                 InsertionCommand like) const {
    for (const auto& side : ModuleHookSide::of(hook)) {
      like.point = {side->kind(), scope};
      like.hook = side;
      commands.push_back(like);
    }
  }

  std::string scope;
  std::string name;
};

class PostFunction : public ModuleHook {
 public:
  explicit PostFunction(std::shared_ptr<Hook> hook)
      : hook_(register_module("hook", std::move(hook))) {}
  Sides sides() const override { return {.pre = false, .backward = false}; }
  void on_attach(const std::string& module) override {
    hook_->on_attach(InsertionPoint::module_post(module));
  }
  void on_detach(const std::string& module) override {
    hook_->on_detach(InsertionPoint::module_post(module));
  }
  at::Tensor post_forward(const at::Tensor& output) override { return hook_->forward(output); }

 private:
  std::shared_ptr<Hook> hook_;
};

}  // namespace

std::shared_ptr<ModuleHook> detail::post_forward_hook(std::shared_ptr<Hook> hook) {
  return std::make_shared<PostFunction>(std::move(hook));
}

void InstalledHooks::append(const std::string& module, const std::string& name,
                            const std::shared_ptr<ModuleHook>& hook, int priority) const {
  state_->change_hooks(
      [&](const detail::Snapshot& snapshot, Commands& commands) {
        const Named named(snapshot, module, name, "hooks.append");
        if (name.empty() || std::ranges::any_of(commands, named)) {
          throw Error("hooks.append", "a hook needs a name that no other on " + named.scope +
                                          " has, which \"" + name + "\" is not.");
        }
        named.add_sides(commands, hook, {{}, std::shared_ptr<Hook>(), priority, name});
      },
      Detach::kYes);
}

std::shared_ptr<ModuleHook> InstalledHooks::get(const std::string& module,
                                                const std::string& name) const {
  const auto snapshot = state_->snapshot();
  const auto& hook =
      Named(*snapshot, module, name, "hooks.get").first_in(*snapshot->commands, "hooks.get").hook;
  const auto side = std::dynamic_pointer_cast<ModuleHookSide>(hook);
  if (!side) {
    throw Error("hooks.get",
                "\"" + name + "\" is no hook object. Ask for it by its insertion point.");
  }
  return side->object();
}

void InstalledHooks::replace(const std::string& module, const std::string& name,
                             const std::shared_ptr<ModuleHook>& hook, Detach detach) const {
  state_->change_hooks(
      [&](const detail::Snapshot& snapshot, Commands& commands) {
        const Named named(snapshot, module, name, "hooks.replace");
        InsertionCommand old = named.first_in(commands, "hooks.replace");
        std::erase_if(commands, named);
        named.add_sides(commands, hook, std::move(old));
      },
      detach);
}

void InstalledHooks::remove(const std::string& module, const std::string& name,
                            Detach detach) const {
  state_->change_hooks(
      [&](const detail::Snapshot& snapshot, Commands& commands) {
        const Named named(snapshot, module, name, "hooks.remove");
        named.first_in(commands, "hooks.remove");
        std::erase_if(commands, named);
      },
      detach);
}

std::vector<HookInfo> InstalledHooks::describe() const {
  const auto snapshot = state_->snapshot();
  const ModuleTree& tree = *snapshot->tree;
  const Graph& graph = snapshot->paths->graph;
  std::vector<int64_t> position(graph.size());
  for (int64_t i = 0; std::cmp_less(i, graph.size()); ++i) {
    position[graph.order()[i]] = i;
  }
  // PyTorch's own hooks run inside netfold's module hooks, and outside everything else.
  enum Phase : uint8_t {
    kPre,
    kOwnPre,
    kWeight,
    kOperator,
    kOwnPost,
    kPost,
    kOwnBackward,
    kBackward
  };
  std::vector<std::pair<std::tuple<ModuleId, Phase, int64_t>, HookInfo>> ranked;
  const auto add = [&](HookInfo info) {
    const InsertionPoint& point = info.point;
    const bool own = !info.priority;
    ModuleId module = kNoModule;
    Phase phase = kWeight;
    int64_t step = 0;
    if (point.on_operator()) {
      const Node& node = graph.at(point.address);
      module = tree.module_around(node.scope);
      phase = kOperator;
      step = 2 * position[node.id] + (point.kind == PointKind::kOperatorPost ? 1 : 0);
    } else if (point.on_module()) {
      module = tree.module_named(point.address, "hooks.describe");
      info.point.address = tree.modules()[module].scope.str();
      phase = point.kind == PointKind::kModulePre    ? (own ? kOwnPre : kPre)
              : point.kind == PointKind::kModulePost ? (own ? kOwnPost : kPost)
                                                     : (own ? kOwnBackward : kBackward);
    } else {
      const std::vector<ModuleId>& owners = tree.weights()[tree.find_weight(point.address)].owners;
      module = owners.empty() ? 0 : owners[0];
    }
    info.module = tree.modules()[module].scope.path();
    ranked.emplace_back(std::tuple(module, phase, step), std::move(info));
  };
  std::ranges::for_each(state_->model->own_hooks(), add);
  for (const InsertionCommand& command : *snapshot->commands) {
    add({"", command.point, command.name, command.priority, command.owner});
  }
  std::ranges::stable_sort(ranked, {}, [](const auto& entry) { return entry.first; });
  std::vector<HookInfo> infos;
  infos.reserve(ranked.size());
  for (auto& [rank, info] : ranked) {
    infos.push_back(std::move(info));
  }
  return infos;
}

void InstalledHooks::transfer(const Transfer& transfer) const {
  const SuspendTracing suspended;
  const auto before = state_->snapshot();
  const detail::TransferPlan plan(transfer, before, state_->model->own_hooks());
  if (!transfer.change) {
    state_->change_hooks([&](const detail::Snapshot& snapshot,
                             Commands& commands) { commands = plan.commands(snapshot.points()); },
                         Detach::kYes);
    return;
  }
  try {
    transfer.change();
    state_->record_anew("hooks.transfer",
                        [&](const detail::Points& after) { return plan.commands(after); });
  } catch (...) {
    transfer.undo();
    throw;
  }
}

std::ostream& operator<<(std::ostream& out, const InstalledHooks& hooks) {
  std::optional<std::string> module;
  for (const HookInfo& hook : hooks.describe()) {
    if (std::exchange(module, hook.module) != hook.module) {
      out << (hook.module.empty() ? "(the model)" : hook.module) << "\n";
    }
    out << "  " << hook.name << ": "
        << (hook.point.on_module() ? to_string(hook.point.kind) : hook.point.str())
        << (hook.priority ? ", priority " + std::to_string(*hook.priority) : "")
        << (hook.owner.empty() ? "" : ", from " + hook.owner) << "\n";
  }
  return out;
}

}  // namespace netfold
