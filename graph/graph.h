#pragma once

#include <netfold/graph/node.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace netfold {

/// The far end of an edge, seen from its producer.
struct Use {
  const Node& node;
  const Edge& edge;
};

/// The operators that a model runs, keyed by scope, with loops folded.
///
/// An immutable handle: cheap to copy and safe to share between threads. Recording another path
/// gives a new graph in which the old nodes keep their ids and addresses.
class Graph {
 public:
  Graph();
  /// Takes nodes whose ids are their positions. Fills in Node::inputs, and marks as carried any
  /// further edge that closes a cycle.
  explicit Graph(std::vector<Node> nodes);

  const std::vector<Node>& nodes() const;
  size_t size() const { return nodes().size(); }
  size_t edge_count() const;
  const Node& operator[](NodeId id) const { return nodes()[static_cast<size_t>(id)]; }

  /// The node with this address, or null.
  const Node* find(std::string_view address) const;
  /// The node with this address. Throws an Error that lists the nearest addresses.
  const Node& at(std::string_view address) const;

  /// Every edge that starts at the node, carried ones included.
  std::vector<Use> uses(NodeId id) const;
  /// All nodes, producers before consumers, and otherwise in the order of recording.
  std::span<const NodeId> order() const;

  /// Graphviz source. Carried edges are dashed, and nodes in a loop have a double border.
  std::string to_dot() const;
  std::string to_json() const;

 private:
  struct Impl;
  std::shared_ptr<const Impl> impl_;
};

}  // namespace netfold
