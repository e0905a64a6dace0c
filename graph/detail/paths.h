#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/inlined_vector.h>
#include <netfold/graph/comparator.h>
#include <netfold/graph/detail/call.h>
#include <netfold/graph/detail/trace.h>
#include <netfold/graph/graph.h>

#include <vector>

namespace netfold::detail {

/// A step that a recording took: a call with this signature, right after some node, was `target`.
struct Transition {
  uint64_t signature = 0;
  NodeId target = kNoNode;
  /// It may be taken although the target has run: the target is in a loop, and no recording has
  /// passed this step over for a later one with the same signature.
  bool in_loop = false;
  bool compares_shapes = false;
};

/// What identifies one node.
struct Identity {
  uint64_t key = 0;
  uint64_t anchor = 0;
  /// For each port, every origin that a recording has seen there.
  absl::InlinedVector<absl::InlinedVector<Origin, 1>, 2> origins;
  /// Index into Paths::comparators, or -1.
  int32_t comparator = -1;
  /// It lies in a marked loop; it has been the first call of a pass; it has been the last.
  bool marked = false;
  bool opens_pass = false;
  bool closes_pass = false;
  /// In a marked loop, the ports that have read a tensor from before their pass.
  absl::InlinedVector<int32_t, 2> entry_ports;
};

/// Node ids in ascending order.
using NodeList = absl::InlinedVector<NodeId, 2>;

/// The few of `nodes` on either side of `previous`, which keeps a search independent of the graph's
/// size.
std::span<const NodeId> nodes_near(const NodeList& nodes, NodeId previous);

/// A graph together with the indexes by which calls are matched to its nodes. It is not changed
/// once it is shared.
struct Paths {
  Graph graph;
  std::vector<Identity> identities;
  /// Indexed by the previous node's id plus one; entry 0 starts a forward.
  std::vector<absl::InlinedVector<Transition, 1>> transitions{1};
  absl::flat_hash_map<uint64_t, NodeList> by_key;
  absl::flat_hash_map<uint64_t, NodeList> by_anchor;
  /// Keyed by mix(key, anchor).
  absl::flat_hash_map<uint64_t, NodeList> by_key_and_anchor;
  /// Keyed by mix(key, source.bits()).
  absl::flat_hash_map<uint64_t, NodeList> by_key_and_source;
  std::vector<Comparator> comparators;

  /// Enter a node's identity, and one of its origins, in the indexes. Nodes come in order.
  void index(NodeId node);
  void index(NodeId node, const Origin& origin);

  /// False if the node has a comparator that tells `call` apart from it.
  bool shapes_agree(const Node& node, const Call& call) const;
};

/// `paths` with the calls of `trace` added. Replaying any merged trace through a Matcher gives the
/// nodes that it was merged into, by transitions alone.
Paths merge(const Paths& paths, const Trace& trace, bool fold_loops);

}  // namespace netfold::detail
