#include <absl/strings/str_replace.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/corrections.h>
#include <netfold/runtime/detail/dry_run.h>
#include <netfold/runtime/detail/network_state.h>
#include <netfold/runtime/detail/released_weights.h>
#include <netfold/runtime/suspend_tracing.h>

namespace netfold::detail {
namespace {

/// The commands of `from` that `other` lacks.
std::vector<InsertionCommand> difference(std::span<const InsertionCommand> from,
                                         std::span<const InsertionCommand> other) {
  const auto key = [](const InsertionCommand& command) {
    return std::tuple(command.hook.get(), command.point.str(), command.name);
  };
  absl::flat_hash_set<std::tuple<Hook*, std::string, std::string>> known;
  for (const InsertionCommand& command : other) {
    known.insert(key(command));
  }
  std::vector<InsertionCommand> missing;
  std::ranges::copy_if(from, std::back_inserter(missing), [&](const InsertionCommand& command) {
    return !known.contains(key(command));
  });
  return missing;
}

/// Pairs of a point and the name of a hook there.
using HookNames = absl::flat_hash_set<std::pair<std::string, std::string>>;

void claim_name(HookNames& names, const InsertionCommand& command, std::string_view function) {
  const std::string point = command.point.str();
  if (!names.emplace(point, command.name).second) {
    throw Error(function, point + " already has a hook called \"" + command.name + "\".");
  }
}

/// By priority, then by registration; except that the post sides of hook objects that nest swap
/// ends.
void sort_for_running(std::vector<InsertionCommand>& commands) {
  int64_t next = 0;
  for (const InsertionCommand& command : commands) {
    next = std::max(next, command.sequence.value_or(-1) + 1);
  }
  HookNames names;
  for (InsertionCommand& command : commands) {
    command.sequence = command.sequence ? *command.sequence : next++;
    claim_name(names, command, "hooks");
  }
  std::ranges::stable_sort(commands, {}, [](const InsertionCommand& command) {
    return std::pair(command.priority, command.sequence);
  });
  absl::flat_hash_map<std::string, std::vector<InsertionCommand*>> nesting;
  for (InsertionCommand& command : commands) {
    const auto* side = dynamic_cast<const ModuleHookSide*>(command.hook.get());
    if (side != nullptr && side->nests()) {
      nesting[command.point.address].push_back(&command);
    }
  }
  for (const auto& [module, sides] : nesting) {
    for (size_t i = 0; i < sides.size() / 2; ++i) {
      std::swap(*sides[i], *sides[sides.size() - 1 - i]);
    }
  }
}

void detach_all(std::span<const InsertionCommand> commands) {
  for (const InsertionCommand& command : commands) {
    command.hook->on_detach(command.point);
  }
}

}  // namespace

std::vector<std::pair<std::string, std::shared_ptr<Hook>>> stateful_hooks(
    std::span<const InsertionCommand> commands) {
  std::vector<std::pair<std::string, std::shared_ptr<Hook>>> hooks;
  absl::flat_hash_set<const Hook*> listed;
  absl::flat_hash_set<std::string> keys;
  for (const InsertionCommand& command : commands) {
    if (listed.insert(command.hook.get()).second && command.hook->has_state()) {
      // Dots separate the parts of a key.
      std::string key =
          absl::StrReplaceAll(command.name + "@" + command.point.str(), {{".", "/"}, {" ", ":"}});
      while (!keys.insert(key).second) {
        key += "'";
      }
      hooks.emplace_back(std::move(key), command.hook);
    }
  }
  return hooks;
}

NetworkState::NetworkState(std::shared_ptr<Model> model, std::shared_ptr<Tracer> tracer,
                           ScopeFilter filter, bool is_fork)
    : model(std::move(model)),
      tracer(std::move(tracer)),
      filter(std::move(filter)),
      is_fork_(is_fork) {
  show_model();
}

void NetworkState::show_model() {
  if (is_fork_) {
    return;
  }
  static_cast<Module&>(*this) = Module("netfold::Network");
  model->expose(*this);
  if (named_children().contains(kHooksModule)) {
    throw Error("wrap", std::string("the model has a submodule called \"") + kHooksModule +
                            "\", where a network keeps its hooks. If the model is a network "
                            "already, compress that one, or put it inside another module.");
  }
  register_module(kHooksModule, std::make_shared<Module>("Hooks"));
  show_hooks(*tracer->snapshot()->commands);
}

NetworkState::~NetworkState() {
  if (is_fork_) {
    return;
  }
  const auto last = tracer->snapshot();
  for (const InsertionCommand& command : *last->commands) {
    try {
      command.hook->on_detach(command.point);
    } catch (const std::exception& error) {
      TORCH_WARN("detaching the hook \"", command.name, "\" failed: ", error.what());
    }
  }
}

void NetworkState::train(bool on) {
  model->train(on);
  const auto current = tracer->snapshot();
  for (const InsertionCommand& command : *current->commands) {
    command.hook->train(on);
  }
}

void NetworkState::follow_model() const {
  if (const auto tree = tracer->snapshot()->tree; tree->is_stale()) {
    tracer->set_tree(model->describe(tree->successor()));
  }
}

std::shared_ptr<const Snapshot> NetworkState::snapshot() const {
  follow_model();
  return tracer->snapshot();
}

void NetworkState::show_hooks(std::span<const InsertionCommand> commands) {
  const auto holder = std::make_shared<Module>("Hooks");
  for (const auto& [key, hook] : stateful_hooks(commands)) {
    holder->register_module(key, hook);
  }
  replace_module(kHooksModule, holder);
}

void NetworkState::adopt(const Snapshot& next, Detach detach) {
  const SuspendTracing suspended;
  const std::scoped_lock lock(hooks_mutex_);
  const auto last = tracer->snapshot();
  if (!is_fork_) {
    require_still_packed(*last, next);
  }
  const std::vector<InsertionCommand> added =
      is_fork_ ? std::vector<InsertionCommand>() : difference(*next.commands, *last->commands);
  size_t attached = 0;
  try {
    for (const InsertionCommand& command : added) {
      command.hook->train(is_training());
      command.hook->on_attach(command.point);
      ++attached;
    }
    tracer->update([&](Snapshot& snapshot) {
      // A first training forward may have recorded in the meantime.
      if (next.paths == last->paths) {
        snapshot.commands = next.commands;
      } else {
        snapshot = next;
      }
    });
  } catch (...) {
    detach_all(std::span(added).first(attached));
    throw;
  }
  if (is_fork_) {
    return;
  }
  show_hooks(*next.commands);
  if (detach == Detach::kYes) {
    detach_all(difference(*last->commands, *next.commands));
  }
}

void NetworkState::change_hooks(
    const std::function<void(const Snapshot&, std::vector<InsertionCommand>&)>& change,
    Detach detach) {
  const std::scoped_lock lock(hooks_mutex_);
  Snapshot next = *snapshot();
  auto commands = std::make_shared<std::vector<InsertionCommand>>(*next.commands);
  change(next, *commands);
  sort_for_running(*commands);
  next.commands = std::move(commands);
  adopt(next, detach);
}

void NetworkState::record_anew(
    std::string_view function,
    const std::function<std::vector<InsertionCommand>(const Points&)>& place_hooks) {
  const std::shared_ptr<const Corrections> corrections = tracer->snapshot()->corrections;
  if (corrections && !corrections->sizes.empty()) {
    throw Error(function,
                "a shrunk network cannot be recorded anew, because its sizes are corrected at the "
                "recorded nodes. Do this before shrink.");
  }
  const auto fresh = std::make_shared<Tracer>(
      tracer->options(), model->describe(tracer->snapshot()->tree->successor()),
      model->guesses_scopes());
  if (corrections) {
    fresh->update([](Snapshot& next) { next.corrections = std::make_shared<Corrections>(); });
  }
  for (const Example& example : examples) {
    record_example(*model, fresh, example, record_training, function);
  }
  Snapshot next = *fresh->snapshot();
  auto commands = std::make_shared<std::vector<InsertionCommand>>(place_hooks(next.points()));
  sort_for_running(*commands);
  next.commands = std::move(commands);
  adopt(next, Detach::kYes);
  show_model();
  announce_recording();
}

void NetworkState::announce_recording() const {
  tracer->clear_unseen();
  if (on_recorded) {
    on_recorded(tracer->snapshot()->paths->graph);
  }
}

void NetworkState::install_queued(const std::string& owner) {
  std::vector<InsertionCommand> queued = std::exchange(queued_commands, {});
  if (queued.empty()) {
    return;
  }
  const auto install = [&](const Snapshot& snapshot, std::vector<InsertionCommand>& commands) {
    HookNames names;
    for (const InsertionCommand& command : commands) {
      names.emplace(command.point.str(), command.name);
    }
    const absl::flat_hash_set<std::string> packed = packed_points(snapshot);
    for (InsertionCommand& command : queued) {
      command.point = snapshot.points().resolve(command.point, "commit");
      if (!command.hook) {
        throw Error("commit", "the hook for " + command.point.str() + " is null.");
      }
      if (!owner.empty() && packed.contains(command.point.str())) {
        throw Error("commit",
                    owner + " would have no effect at " + command.point.str() +
                        ", since that weight is packed already. Compress the weights last.");
      }
      if (!command.name.empty()) {
        claim_name(names, command, "commit");
      }
    }
    for (InsertionCommand& command : queued) {
      for (int number = 1; command.name.empty(); ++number) {
        const std::string name = number == 1 ? "hook" : "hook" + std::to_string(number);
        command.name = names.emplace(command.point.str(), name).second ? name : "";
      }
      command.owner = command.owner.empty() ? owner : command.owner;
      commands.push_back(std::move(command));
    }
  };
  change_hooks(install, Detach::kYes);
}

}  // namespace netfold::detail
