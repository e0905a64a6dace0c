#include <netfold/graph/detail/hash.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/hooks/detail/module_edges.h>

#include <algorithm>
#include <set>

namespace netfold::detail {
namespace {

/// The edge's end at `node` lies in the module, and the other end in no or another call of it.
bool crosses(const Edge& edge, const Node& node, std::span<const Scope> paths) {
  return std::ranges::any_of(paths, [&](const Scope& path) {
    return path.contains(node.scope) && edge.shared_depth < path.depth();
  });
}

/// The port as a place, if every edge into it passes `test`; nothing if none does.
template <typename Test>
std::optional<Place> port_place(const Node& node, int32_t port, const Scope& module, Test test) {
  Place place{node.id, port, true};
  size_t edges = 0;
  size_t passed = 0;
  for (const Edge& edge : node.edges) {
    if (edge.port == port) {
      ++edges;
      passed += test(edge) ? 1 : 0;
      place.tensor += mix(edge.producer, edge.output);
    }
  }
  if (passed != 0 && passed != edges) {
    throw Error("commit", "port " + std::to_string(port) + " of " + node.address +
                              " is at the edge of " + module.str() +
                              " on some paths only, so the module's hooks cannot be placed. Hook "
                              "that operator instead.");
  }
  return passed == edges ? std::optional(place) : std::nullopt;
}

std::vector<Place> boundary_places(const Graph& graph, Metatype type) {
  std::vector<Place> places;
  for (const Node& node : graph.nodes()) {
    if (node.metatype == type) {
      places.push_back({node.id, 0, type == Metatype::kOutput, mix(node.id, 0)});
    }
  }
  return places;
}

bool inside(const Node& node, std::span<const Scope> paths) {
  return std::ranges::any_of(paths, [&](const Scope& path) { return path.contains(node.scope); });
}

}  // namespace

std::vector<Place> module_inputs(const Graph& graph, std::span<const Scope> paths) {
  if (paths[0].depth() == 1) {
    return boundary_places(graph, Metatype::kInput);
  }
  std::vector<Place> places;
  for (const Node& node : graph.nodes()) {
    for (int32_t port = 0; std::cmp_less(port, node.ports.size()) && inside(node, paths); ++port) {
      if (node.ports[port].present && node.ports[port].weight == kNoWeight) {
        const auto enters = [&](const Edge& edge) { return crosses(edge, node, paths); };
        if (const auto place = port_place(node, port, paths[0], enters)) {
          places.push_back(*place);
        }
      }
    }
  }
  return places;
}

std::vector<Place> module_outputs(const Graph& graph, std::span<const Scope> paths) {
  if (paths[0].depth() == 1) {
    return boundary_places(graph, Metatype::kOutput);
  }
  const auto leaves = [&](const Edge& edge) { return crosses(edge, graph[edge.producer], paths); };
  std::vector<Place> outputs;
  std::set<std::pair<NodeId, int32_t>> readers;
  bool read_inside_too = false;
  for (const Node& node : graph.nodes()) {
    if (!inside(node, paths)) {
      continue;
    }
    const std::vector<Use> uses = graph.uses(node.id);
    for (int32_t output = 0; std::cmp_less(output, node.outputs.size()); ++output) {
      bool left = false;
      bool stayed = false;
      for (const Use& use : uses) {
        if (use.edge.output == output && leaves(use.edge)) {
          left = true;
          readers.emplace(use.node.id, use.edge.port);
        }
        stayed = stayed || (use.edge.output == output && !leaves(use.edge));
      }
      // A result that nothing reads is still returned.
      const bool unread = uses.empty() && node.outputs[output].weight == kNoWeight &&
                          !is_transparent(node.metatype) && node.metatype != Metatype::kFactory;
      if (left || unread) {
        outputs.push_back({node.id, output, false, mix(node.id, output)});
      }
      read_inside_too = read_inside_too || (left && stayed);
    }
  }
  if (!read_inside_too) {
    return outputs;
  }
  // The module's own operators must not see the hooks' result, so they go on the readers outside.
  std::vector<Place> places;
  places.reserve(readers.size());
  for (const auto& [node, port] : readers) {
    if (const auto place = port_place(graph[node], port, paths[0], leaves)) {
      places.push_back(*place);
    }
  }
  return places;
}

}  // namespace netfold::detail
