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
  throw Error(function, point.str() + " has no hook \"" + name + "\"." + nearest_names(name, names));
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

std::vector<std::pair<std::string, std::shared_ptr<Hook>>> InstalledHooks::modules() const {
  return detail::stateful_hooks(*state_->snapshot()->commands);
}

}  // namespace netfold
