#include <netfold/graph/error.h>
#include <netfold/runtime/hooks/detail/module_edges.h>
#include <netfold/runtime/hooks/detail/transfer_plan.h>

namespace netfold::detail {
namespace {

constexpr std::string_view kFunction = "hooks.transfer";

/// `path`, which lies in `from`, as it would be called in `to`.
std::string rebased(const std::string& path, const std::string& from, const std::string& to) {
  std::string rest = path.substr(std::min(path.size(), from.size() + (from.empty() ? 0 : 1)));
  return to.empty() || rest.empty() ? to + rest : to + "." + rest;
}

}  // namespace

void refuse_change(const std::string& hook, const InsertionPoint& point, const Scope& module,
                   std::string_view why) {
  throw Error(kFunction, "the hook \"" + hook + "\" at " + point.str() + " keeps the module \"" +
                             module.path() + "\" from changing: " + std::string(why) +
                             ". Nothing was changed.");
}

TransferPlan::TransferPlan(const Transfer& transfer, std::shared_ptr<const Snapshot> before,
                           const std::vector<HookInfo>& foreign)
    : transfer_(transfer), before_(std::move(before)) {
  if (transfer.from.empty() ||
      static_cast<bool>(transfer.change) != static_cast<bool>(transfer.undo)) {
    throw Error(kFunction, "a transfer needs a module in `from`, and `undo` beside any `change`.");
  }
  const ModuleTree& tree = *before_->tree;
  for (const std::string& name : transfer.from) {
    const Scope& scope =
        tree.modules()[tree.modules()[tree.module_named(name, kFunction)].canonical].scope;
    for (const Scope& other : sources_) {
      if (other.contains(scope) || scope.contains(other)) {
        throw Error(kFunction, "\"" + other.path() + "\" and \"" + name + "\" overlap.");
      }
    }
    sources_.push_back(scope);
  }
  for (const HookInfo& hook : foreign) {
    if (sources_.size() > 1) {
      decide(hook.name, hook.point);
    }
  }
  for (const InsertionCommand& command : *before_->commands) {
    fates_.push_back(decide(command.name, command.point));
  }
}

std::pair<Scope, int> TransferPlan::locate(const InsertionPoint& point) const {
  const auto source_of = [&](const Scope& scope) {
    const auto found =
        std::ranges::find_if(sources_, [&](const Scope& each) { return each.contains(scope); });
    return std::pair(scope,
                     found == sources_.end() ? -1 : static_cast<int>(found - sources_.begin()));
  };
  const ModuleTree& tree = *before_->tree;
  if (point.on_operator()) {
    return source_of(before_->paths->graph.at(point.address).scope);
  }
  if (point.on_module()) {
    return source_of(tree.modules()[tree.module_named(point.address, kFunction)].scope);
  }
  // A weight that is tied to a module outside lives on there.
  std::pair<Scope, int> place(Scope(), -1);
  for (const ModuleId owner : tree.weights()[tree.find_weight(point.address)].owners) {
    place = source_of(tree.modules()[owner].scope);
    if (place.second < 0) {
      break;
    }
  }
  return place;
}

/// The point is the one place where the module's one input enters, or its one output leaves.
bool TransferPlan::is_edge_of(const InsertionPoint& point, const Scope& module) const {
  const Graph& graph = before_->paths->graph;
  const bool pre = point.kind == PointKind::kOperatorPre;
  const std::vector<Place> places =
      pre ? module_inputs(graph, {&module, 1}) : module_outputs(graph, {&module, 1});
  return places.size() == 1 && places[0].is_port == pre && places[0].index == point.port &&
         graph[places[0].node].address == point.address;
}

TransferPlan::Fate TransferPlan::decide(const std::string& name,
                                        const InsertionPoint& point) const {
  const auto [scope, source] = locate(point);
  if (source < 0) {
    return Fate::kStays;
  }
  if (!transfer_.kinds.empty() && !std::ranges::contains(transfer_.kinds, point.kind)) {
    return Fate::kRemoved;
  }
  const Scope& module = sources_[source];
  if (transfer_.side_by_side) {
    refuse_change(name, point, module, "modules that are fused side by side keep no hooks");
  }
  if (sources_.size() == 1) {
    return Fate::kMovesInside;
  }
  const bool first = source == 0;
  const bool last = std::cmp_equal(source + 1, sources_.size());
  const bool after = point.kind == PointKind::kModulePost || point.kind == PointKind::kOperatorPost;
  const bool at_edge = point.kind != PointKind::kWeight && (after ? last : first) &&
                       (point.on_module() ? scope == module : is_edge_of(point, module));
  // While the model's code stays, so do its operators, and the weights of the module that takes
  // over.
  const bool takes_over = first && module.path() == transfer_.to;
  if (!transfer_.change && !point.on_module() &&
      (at_edge || (takes_over && point.kind == PointKind::kWeight))) {
    return Fate::kStays;
  }
  if (!at_edge) {
    refuse_change(name, point, module, "the value that it sees would vanish in the fusion");
  }
  return after ? Fate::kMovesToOutputs : Fate::kMovesToInputs;
}

InsertionPoint TransferPlan::same_place_inside(const InsertionCommand& command,
                                               const Points& after) const {
  const InsertionPoint& point = command.point;
  const Scope& source = sources_[0];
  const ModuleTree& old_tree = *before_->tree;
  const Scope scope = locate(point).first;
  const ModuleId module =
      after.tree.find_module(rebased(scope.path(), source.path(), transfer_.to));
  if (module != kNoModule && point.on_module()) {
    return {point.kind, after.tree.modules()[module].scope.str()};
  }
  if (module != kNoModule && point.kind == PointKind::kWeight) {
    const std::string& path = after.tree.modules()[module].scope.path();
    const std::string name = rebased(point.address.substr(point.address.rfind('.') + 1), "", path);
    const WeightId weight = after.tree.find_weight(name);
    if (weight != kNoWeight && after.tree.weights()[weight].tensor.defined() &&
        after.tree.weights()[weight].tensor.sizes() ==
            old_tree.weights()[old_tree.find_weight(point.address)].tensor.sizes()) {
      return InsertionPoint::weight(name);
    }
  } else if (module != kNoModule) {
    const Node& old = before_->paths->graph.at(point.address);
    const Node* node = after.graph.find(after.tree.modules()[module].scope.str() +
                                        old.address.substr(scope.str().size()));
    const auto port = static_cast<size_t>(point.port);
    const bool pre = point.kind == PointKind::kOperatorPre;
    if (node != nullptr && port < (pre ? node->ports.size() : node->outputs.size()) &&
        (pre ? node->ports[port].shape == old.ports[port].shape
             : node->outputs[port].shape == old.outputs[port].shape)) {
      return {point.kind, node->address, point.port};
    }
  }
  refuse_change(command.name, point, source, "its replacement has no such place of the same shape");
}

std::vector<InsertionCommand> TransferPlan::commands(const Points& after) const {
  after.tree.module_named(transfer_.to, kFunction);
  std::vector<InsertionCommand> commands;
  for (size_t i = 0; i < fates_.size(); ++i) {
    InsertionCommand command = (*before_->commands)[i];
    InsertionPoint& point = command.point;
    if (fates_[i] == Fate::kRemoved) {
      continue;
    }
    if (fates_[i] == Fate::kMovesInside) {
      point = same_place_inside(command, after);
    } else if (fates_[i] != Fate::kStays) {
      const PointKind edge =
          fates_[i] == Fate::kMovesToInputs ? PointKind::kModulePre : PointKind::kModulePost;
      point = {point.on_module() ? point.kind : edge, transfer_.to};
    }
    point = after.resolve(point, kFunction);
    commands.push_back(std::move(command));
  }
  return commands;
}

}  // namespace netfold::detail
