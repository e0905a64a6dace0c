#pragma once

#include <netfold/graph/detail/call.h>
#include <netfold/graph/node.h>

#include <deque>
#include <vector>

namespace netfold::detail {

struct TracedInput {
  /// Its `node` is the index of an earlier call.
  Value producer;
  /// Its index in the call's `node.ports`, where every element of a list has its own.
  int32_t port = 0;
  /// For an element of a list, the port of that list's first element; otherwise -1.
  int32_t list = -1;
  /// See Edge::shared_depth.
  int shared_depth = 0;
};

struct TracedCall {
  /// The call as a node of its own: everything but the id, the address and the edges.
  Node node;
  /// As in Call.
  uint64_t key = 0;
  uint64_t anchor = 0;
  std::vector<TracedInput> inputs;
  /// The innermost pass of a marked loop that it lies in, as an index into Trace::passes; or -1.
  int32_t pass = -1;
};

/// Every call of one forward, in order, with loops unrolled.
struct Trace {
  std::deque<TracedCall> calls;
  /// For each pass of a marked loop, a key that the passes of that loop share.
  std::vector<uint64_t> passes;
  bool training = false;
  /// Its work goes into Node::work.
  bool costed = false;
};

}  // namespace netfold::detail
