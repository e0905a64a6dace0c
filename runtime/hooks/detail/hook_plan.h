#pragma once

#include <netfold/runtime/hooks/call_hook.h>
#include <netfold/runtime/hooks/detail/points.h>
#include <netfold/runtime/hooks/detail/weight_cache.h>
#include <netfold/runtime/hooks/forward_hook.h>

#include <atomic>
#include <deque>

namespace netfold::detail {

/// A hook, with what the places that share its result have in common.
struct Site {
  std::shared_ptr<Hook> hook;
  std::string name;
  int32_t index = 0;
  /// How many places take one result.
  int32_t uses = 0;
  /// Set for a pure hook.
  std::unique_ptr<WeightCache> cache;
  /// It has replaced a tensor or joined the autograd graph, so a recomputation needs it too.
  mutable std::atomic<bool> takes_part = false;
};

/// In running order.
using Chain = std::vector<const Site*>;

struct NodeHooks {
  /// By port, and by output. Either may be shorter than the node's.
  std::vector<Chain> pre;
  std::vector<Chain> post;
  std::vector<std::shared_ptr<CallHook>> calls;
};

struct ModuleHooks {
  Chain pre;
  Chain post;
  /// They were put on the operators at the module's edge, since its calls show no tensors.
  bool on_operators = false;
};

/// The installed hooks, laid out for a running forward. It is not changed once it is shared.
struct HookPlan {
  /// `commands` have resolved points and are in running order. Throws an Error if a module's hooks
  /// have no place on the operators.
  HookPlan(std::span<const InsertionCommand> commands, const Points& points);

  std::deque<Site> sites;
  /// Each of these is empty, or has an entry for every node, weight or canonical module.
  std::vector<NodeHooks> nodes;
  std::vector<Chain> weights;
  std::vector<ModuleHooks> modules;
  std::vector<std::shared_ptr<ForwardHook>> forwards;
  /// See Hook::samples_in_training.
  std::vector<Hook*> sampling;
  /// True for the nodes that have hooks. It always has an entry for every node.
  std::vector<bool> guarded;
  /// Pairs each node that has taken over another's work with that one, and the reverse.
  absl::flat_hash_map<NodeId, NodeId> absorbing;
  absl::flat_hash_map<NodeId, NodeId> absorbed;
};

[[noreturn]] void refuse_to_part(const Node& absorbed);

}  // namespace netfold::detail
