#include <netfold/graph/pattern.h>
#include <netfold/graph/point_graph.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace netfold {
namespace {

using Kind = PointVertex::Kind;

/// For each node, the last node of the merged chain that it lies in; or else itself.
std::vector<NodeId> chain_ends(const Graph& graph, PointGraphOptions options) {
  std::vector<NodeId> ends(graph.size());
  std::iota(ends.begin(), ends.end(), 0);
  for (const PatternMatch& chain :
       options.merge_fusable_chains ? fusable_chains(graph) : std::vector<PatternMatch>()) {
    std::ranges::for_each(chain.nodes, [&](NodeId id) { ends[id] = chain.nodes.back(); });
  }
  // The views between a chain's nodes belong to it too.
  for (const NodeId id : graph.order()) {
    for (const Edge& edge : graph[id].edges) {
      if (is_transparent(graph[id].metatype) && ends[edge.producer] != edge.producer) {
        ends[id] = ends[edge.producer];
      }
    }
  }
  return ends;
}

}  // namespace

std::vector<PointVertex> point_graph(const Graph& graph, PointGraphOptions options) {
  const std::vector<NodeId> ends = chain_ends(graph, options);
  std::vector<std::vector<NodeId>> members(graph.size());
  for (const NodeId id : graph.order()) {
    members[ends[id]].push_back(id);
  }
  std::vector<PointVertex> vertices;
  std::vector<size_t> first_post(graph.size());
  // A carried edge leads back, so edges are filled in when every vertex has its place.
  std::vector<std::pair<size_t, const Edge*>> feeds;
  for (const NodeId end : graph.order()) {
    if (members[end].empty()) {
      continue;
    }
    PointVertex core{Kind::kOperator, graph[members[end][0]].address, 0, {}, members[end]};
    for (const NodeId id : members[end]) {
      const Node& node = graph[id];
      std::vector<std::vector<const Edge*>> edges(node.ports.size());
      std::ranges::for_each(node.edges,
                            [&](const Edge& edge) { edges[edge.port].push_back(&edge); });
      const auto is_inner = [&](const Edge* edge) {
        return !edge->carried && ends[edge->producer] == end;
      };
      for (int port = 0; std::cmp_less(port, edges.size()); ++port) {
        if (node.ports[port].present && std::ranges::none_of(edges[port], is_inner)) {
          std::ranges::for_each(
              edges[port], [&](const Edge* edge) { feeds.emplace_back(vertices.size(), edge); });
          core.inputs.push_back(vertices.size());
          vertices.push_back({Kind::kPre, node.address, port, node.ports[port].shape});
        }
      }
    }
    vertices.push_back(std::move(core));
    first_post[end] = vertices.size();
    for (int output = 0; std::cmp_less(output, graph[end].outputs.size()); ++output) {
      vertices.push_back({Kind::kPost,
                          graph[end].address,
                          output,
                          graph[end].outputs[output].shape,
                          {},
                          {first_post[end] - 1}});
    }
  }
  for (const auto& [vertex, edge] : feeds) {
    vertices[vertex].inputs.push_back(first_post[ends[edge->producer]] + edge->output);
  }
  return vertices;
}

}  // namespace netfold
