#pragma once

#include <netfold/graph/detail/paths.h>

#include <optional>
#include <vector>

namespace netfold::detail {

/// A call, and a guarded node that it may or may not have been.
struct Doubt {
  int32_t call = 0;
  NodeId node = kNoNode;
};

/// One call of a detour, and what the Matcher made of it.
struct DetourCall {
  struct Input {
    Value producer;
    int32_t call = -1;
    int32_t port = 0;

    bool operator==(const Input&) const = default;
  };

  uint64_t key = 0;
  NodeId node = kNoNode;
  /// The node that had matched last.
  NodeId previous = kNoNode;
  /// It reads a weight, or lies outside the model: it can be no other node than `node`.
  bool fixed = false;
  bool recorded_step = false;
  absl::InlinedVector<Input, 2> inputs;
  /// Nodes of its name that a comparator tells apart from it.
  NodeList other_shapes;
};

/// The rest of a forward from the first call that took no recorded step.
struct Detour {
  /// The index of that call in the forward.
  int32_t start = 0;
  /// The index of each node's latest call before it, or -1.
  std::vector<int32_t> earlier_visits;
  std::vector<DetourCall> calls;
};

/// The Matcher decides call by call. With hindsight, this looks for another reading of the detour
/// that would have moved a hook: a call that fits a node other than its own, both in its place
/// among the calls that are beyond doubt and in what its inputs derive from.
std::optional<Doubt> find_other_reading(const Paths& paths, const Detour& detour,
                                        const std::vector<bool>& guarded);

}  // namespace netfold::detail
