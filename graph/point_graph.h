#pragma once

#include <netfold/graph/graph.h>

namespace netfold {

/// One vertex of the graph of insertion points: before a port, an operator, or after an output.
struct PointVertex {
  enum class Kind : uint8_t { kPre, kOperator, kPost };

  Kind kind = Kind::kOperator;
  /// The node that it belongs to; for a merged chain, its first.
  std::string address;
  /// The input port of kPre, or the output index of kPost.
  int port = 0;
  /// Of the tensor at kPre or kPost.
  Shape shape;
  /// For kOperator: its node, or all those of a merged chain.
  std::vector<NodeId> nodes;
  /// The vertices that feed it, as positions in the list.
  std::vector<size_t> inputs;
};

struct PointGraphOptions {
  /// Makes each of fusable_chains one operator, with no points inside it.
  bool merge_fusable_chains = false;
};

/// Each operator between a vertex for each of its ports and one for each of its outputs.
std::vector<PointVertex> point_graph(const Graph& graph, PointGraphOptions options = {});

}  // namespace netfold
