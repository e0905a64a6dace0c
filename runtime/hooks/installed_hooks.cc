#include <netfold/graph/error.h>
#include <netfold/runtime/detail/network_state.h>
#include <netfold/runtime/hooks/installed_hooks.h>

namespace netfold {
namespace {

size_t position(const detail::Snapshot& snapshot, const InsertionPoint& given,
                const std::string& name, std::string_view function) {
  const InsertionPoint point = snapshot.points().resolve(given, function);
  std::vector<std::string> names;
  for (size_t index = 0; index < snapshot.commands->size(); ++index) {
    const InsertionCommand& command = (*snapshot.commands)[index];
    if (command.point == point) {
      if (command.name == name) {
        return index;
      }
      names.push_back(command.name);
    }
  }
  throw Error(function,
              point.str() + " has no hook \"" + name + "\"." + nearest_names(name, names));
}

}  // namespace

std::vector<InsertionCommand> InstalledHooks::list() const { return *state_->snapshot()->commands; }

std::vector<InsertionCommand> InstalledHooks::list(const InsertionPoint& point) const {
  const InsertionPoint wanted = state_->snapshot()->points().resolve(point, "hooks.list");
  std::vector<InsertionCommand> commands = list();
  std::erase_if(commands, [&](const InsertionCommand& command) { return command.point != wanted; });
  return commands;
}

std::shared_ptr<Hook> InstalledHooks::get(const InsertionPoint& point,
                                          const std::string& name) const {
  const auto snapshot = state_->snapshot();
  return (*snapshot->commands)[position(*snapshot, point, name, "hooks.get")].hook;
}

void InstalledHooks::replace(const InsertionPoint& point, const std::string& name,
                             std::shared_ptr<Hook> hook, Detach detach) const {
  if (!hook) {
    throw Error("hooks.replace", "the new hook is null. Use hooks.remove.");
  }
  state_->change_hooks(
      [&](const detail::Snapshot& snapshot, std::vector<InsertionCommand>& commands) {
        commands[position(snapshot, point, name, "hooks.replace")].hook = hook;
      },
      detach);
}

void InstalledHooks::remove(const InsertionPoint& point, const std::string& name,
                            Detach detach) const {
  state_->change_hooks(
      [&](const detail::Snapshot& snapshot, std::vector<InsertionCommand>& commands) {
        const size_t index = position(snapshot, point, name, "hooks.remove");
        commands.erase(commands.begin() + static_cast<ptrdiff_t>(index));
      },
      detach);
}

std::vector<const Hook*> InstalledHooks::held_alone() const {
  const auto snapshot = state_->tracer->snapshot();
  // This handle and the network's hold the state; this function and the tracer hold the snapshot.
  if (state_.use_count() > 2 || snapshot.use_count() > 2 || snapshot->commands.use_count() > 1) {
    return {};
  }
  absl::flat_hash_map<const Hook*, int64_t> others;
  const auto count = [&](const std::shared_ptr<Hook>& hook) {
    --others.try_emplace(hook.get(), hook.use_count()).first->second;
  };
  std::ranges::for_each(*snapshot->commands, count, &InsertionCommand::hook);
  std::ranges::for_each(snapshot->plan->sites, count, &detail::Site::hook);
  std::vector<const Hook*> hooks;
  for (const InsertionCommand& command : *snapshot->commands) {
    // The network's module holds a hook with state once more, and so does a gradient's tap.
    const bool held_again =
        command.hook->has_state() || command.point.kind == PointKind::kModuleBackward;
    if (const auto found = others.extract(command.hook.get());
        found && found.mapped() <= (held_again ? 1 : 0)) {
      hooks.push_back(command.hook.get());
    }
  }
  return hooks;
}

std::vector<std::pair<std::string, std::shared_ptr<Hook>>> InstalledHooks::modules() const {
  return detail::stateful_hooks(*state_->snapshot()->commands);
}

}  // namespace netfold
