#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/hooks/detail/points.h>

namespace netfold::detail {
namespace {

/// `unsqueeze_` and its like have no result of their own that a hook could replace.
bool reshapes_in_place(const Node& node) {
  return node.metatype == Metatype::kView && !node.ports.empty() && node.ports[0].written;
}

std::vector<int> ports_of(const Node& node, PointKind kind) {
  std::vector<int> ports;
  const bool pre = kind == PointKind::kOperatorPre;
  for (int port = 0; std::cmp_less(port, pre ? node.ports.size() : node.outputs.size()); ++port) {
    if ((!pre || node.ports[port].present) && !reshapes_in_place(node)) {
      ports.push_back(port);
    }
  }
  return ports;
}

template <typename Items, typename Name>
std::vector<std::string> names_of(const Items& items, Name name) {
  std::vector<std::string> names;
  std::ranges::transform(items, std::back_inserter(names), name);
  return names;
}

void check_operator(const Graph& graph, const InsertionPoint& point, std::string_view function) {
  const Node* node = graph.find(point.address);
  if (node == nullptr) {
    throw Error(function,
                "no node has the address \"" + point.address + "\"." +
                    nearest_names(point.address, names_of(graph.nodes(), &Node::address)));
  }
  if (reshapes_in_place(*node)) {
    throw Error(function, point.address +
                              " changes a shape in place and cannot take hooks. Use the "
                              "operator before or after it.");
  }
  const std::vector<int> ports = ports_of(*node, point.kind);
  if (!std::ranges::binary_search(ports, point.port)) {
    const char* noun = point.kind == PointKind::kOperatorPre ? "input port" : "output";
    throw Error(function,
                absl::StrCat(point.address, " has no ", noun, " ", point.port, ". It has ",
                             ports.empty() ? "none" : absl::StrJoin(ports, ", "), "."));
  }
}

/// The last operators that were guessed to lie in the module, or else next to it.
std::string nearest_operators(const Graph& graph, const Scope& module) {
  constexpr size_t kShown = 3;
  std::vector<std::string> addresses;
  for (Scope scope = module; addresses.empty() && !scope.empty(); scope = scope.parent()) {
    for (const Node& node : graph.nodes()) {
      if (scope.contains(node.scope) && node.runs_in_eval && !node.outputs.empty()) {
        addresses.push_back(node.address);
      }
    }
  }
  return absl::StrJoin(addresses.end() - static_cast<ptrdiff_t>(std::min(kShown, addresses.size())),
                       addresses.end(), ", ");
}

}  // namespace

bool Points::announced(ModuleId module) const {
  return seen.announced.contains(tree.modules()[module].scope.hash());
}

InsertionPoint Points::resolve(const InsertionPoint& point, std::string_view function) const {
  if (point.on_operator()) {
    check_operator(graph, point, function);
    return point;
  }
  if (point.port != 0) {
    throw Error(function, absl::StrCat(point.str(), " has the port ", point.port,
                                       ", but only operator points have ports."));
  }
  if (point.kind == PointKind::kWeight) {
    const WeightId weight = tree.find_weight(point.address);
    if (weight == kNoWeight) {
      throw Error(function,
                  "the model has no parameter or buffer \"" + point.address + "\"." +
                      nearest_names(point.address, names_of(tree.weights(), &WeightInfo::name)));
    }
    return InsertionPoint::weight(tree.weights()[weight].name);
  }
  const ModuleId id = tree.modules()[tree.module_named(point.address, function)].canonical;
  const ModuleInfo& module = tree.modules()[id];
  if (id != 0 && !announced(id) && !(guesses_scopes && module.is_weighted_layer())) {
    const std::string why =
        guesses_scopes
            ? "\" is no weighted layer, so netfold cannot see where its calls begin and end. Make "
              "`netfold::ModuleScope scope(*this);` the first line of its forward, or hook"
            : "\" was not called in any recording. Give net.record an example that calls it, or "
              "hook";
    throw Error(function, "\"" + point.address + why + " an operator instead. Nearest: " +
                              nearest_operators(graph, module.scope) + ".");
  }
  return {point.kind, module.scope.str()};
}

std::vector<InsertionPoint> Points::list(const PointFilter& filter,
                                         const ScopeFilter& allowed) const {
  std::optional<Selector> selector;
  if (filter.selector) {
    selector.emplace(*filter.selector);
    selector->require_match(graph.nodes(), weighted_scopes(tree), "insertion_points", "selector");
  }
  const auto wanted = [&](const Node& node) {
    return allowed.includes(node) && (!selector || selector->covers(node));
  };
  std::vector<InsertionPoint> points;
  const auto add = [&](PointKind kind, const std::string& address, int port, Shape shape = {}) {
    if ((!filter.kind || filter.kind == kind) &&
        (!filter.pattern || kind == PointKind::kOperatorPost)) {
      points.push_back({kind, address, port, std::move(shape)});
    }
  };
  std::vector<bool> matched(graph.size(), !filter.pattern);
  for (const PatternMatch& match :
       filter.pattern ? filter.pattern->find(graph) : std::vector<PatternMatch>()) {
    matched[match.nodes.back()] = true;
  }
  for (const NodeId id : graph.order()) {
    const Node& node = graph[id];
    if (matched[id] && wanted(node) &&
        !(filter.outside_weighted_layers && tree.in_weighted_layer(node.scope)) &&
        (!filter.metatype || is_a(node.metatype, *filter.metatype))) {
      for (const PointKind kind : {PointKind::kOperatorPre, PointKind::kOperatorPost}) {
        for (const int port : ports_of(node, kind)) {
          add(kind, node.address, port,
              kind == PointKind::kOperatorPre ? node.ports[port].shape : node.outputs[port].shape);
        }
      }
    }
  }
  if (filter.metatype) {
    return points;
  }
  const auto wanted_module = [&](ModuleId id) {
    Node stand_in;
    stand_in.scope = tree.modules()[id].scope;
    return wanted(stand_in);
  };
  for (ModuleId id = 0; std::cmp_less(id, tree.modules().size()); ++id) {
    const ModuleInfo& module = tree.modules()[id];
    if (module.canonical == id && wanted_module(id) &&
        (id == 0 || announced(id) || (guesses_scopes && module.is_weighted_layer()))) {
      for (const PointKind kind :
           {PointKind::kModulePre, PointKind::kModulePost, PointKind::kModuleBackward}) {
        add(kind, module.scope.str(), 0);
      }
    }
  }
  for (const WeightInfo& weight : tree.weights()) {
    if (weight.is_parameter && std::ranges::any_of(weight.owners, wanted_module)) {
      add(PointKind::kWeight, weight.name, 0, weight.tensor.sizes().vec());
    }
  }
  return points;
}

std::vector<Scope> weighted_scopes(const ModuleTree& tree) {
  std::vector<Scope> scopes;
  for (const ModuleInfo& module : tree.modules()) {
    if (!module.weights.empty()) {
      scopes.push_back(module.scope);
    }
  }
  return scopes;
}

}  // namespace netfold::detail
