#include <netfold/compression/checkpoint/detail/restorers.h>
#include <netfold/compression/checkpoint/detail/saved_hooks.h>
#include <netfold/graph/error.h>

namespace netfold::detail {
namespace {

[[noreturn]] void refuse_custom(const std::string& what) {
  throw Error(
      "save",
      what +
          " is your own code, which a file cannot hold. Set skip_custom to save the network "
          "without it, and install it again after loading.");
}

void collect_hooks(const Fields& fields, std::vector<const Hook*>& hooks) {
  for (const auto& [key, value] : fields.fields()) {
    if (const auto* hook = std::get_if<std::shared_ptr<Hook>>(&value); hook != nullptr && *hook) {
      hooks.push_back(hook->get());
    } else if (const auto* child = std::get_if<Fields>(&value)) {
      collect_hooks(*child, hooks);
    } else if (const auto* children = std::get_if<std::vector<Fields>>(&value)) {
      std::ranges::for_each(*children, [&](const Fields& each) { collect_hooks(each, hooks); });
    }
  }
}

}  // namespace

Fields saved_commands(std::span<const InsertionCommand> commands, bool skip_custom) {
  std::vector<Fields> points;
  for (const InsertionCommand& command : commands) {
    if (dynamic_cast<const Savable*>(command.hook.get()) != nullptr) {
      points.push_back({{"kind", std::string(to_string(command.point.kind))},
                        {"address", command.point.address},
                        {"port", command.point.port},
                        {"name", command.name},
                        {"priority", command.priority},
                        {"owner", command.owner},
                        {"hook", command.hook}});
    } else if (!skip_custom) {
      refuse_custom("the hook \"" + command.name + "\" at " + command.point.str());
    }
  }
  return {{"points", std::move(points)}};
}

Fields saved_algorithms(const Controller::Algorithms& algorithms,
                        std::span<const InsertionCommand> commands, bool skip_custom) {
  absl::flat_hash_set<const Hook*> installed;
  for (const InsertionCommand& command : commands) {
    installed.insert(command.hook.get());
  }
  std::vector<Fields> list;
  for (const auto& algorithm : algorithms) {
    if (const auto* savable = dynamic_cast<const Savable*>(algorithm.get())) {
      Saved saved = savable->saved();
      std::vector<const Hook*> hooks;
      collect_hooks(saved.fields, hooks);
      if (hooks.empty() ||
          std::ranges::any_of(hooks, [&](const Hook* hook) { return installed.contains(hook); })) {
        list.push_back({{"type", saved.type}, {"fields", std::move(saved.fields)}});
      }
    } else if (!skip_custom) {
      refuse_custom("the algorithm \"" + algorithm->statistics().algorithm + "\"");
    }
  }
  return {{"algorithms", std::move(list)}};
}

std::vector<InsertionCommand> restore_commands(const std::vector<Restored>& saved) {
  constexpr Bounds kInt{std::numeric_limits<int>::min(), std::numeric_limits<int>::max()};
  std::vector<InsertionCommand> commands;
  for (const Restored& each : saved) {
    const InsertionPoint point{parse_point_kind(each.string("kind")), each.string("address"),
                               static_cast<int>(each.integer("port", kInt))};
    commands
        .emplace_back(point, each.hook("hook"), each.integer("priority", kInt), each.string("name"))
        .owner = each.string("owner");
  }
  return commands;
}

Controller::Algorithms restore_algorithms(const Restored& saved, const Network& net) {
  Controller::Algorithms algorithms;
  for (const Restored& each : saved.children("algorithms")) {
    algorithms.push_back(restore_algorithm(each.string("type"), each.child("fields"), net));
  }
  return algorithms;
}

}  // namespace netfold::detail
