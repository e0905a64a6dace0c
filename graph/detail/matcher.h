#pragma once

#include <netfold/graph/detail/call.h>
#include <netfold/graph/detail/detour.h>
#include <netfold/graph/detail/paths.h>

#include <optional>
#include <string_view>
#include <vector>

namespace netfold::detail {

/// How a call was matched.
enum class MatchKind : uint8_t {
  kTransition,  ///< A recording took this very step.
  kAnchor,      ///< By its weight.
  kRepeat,      ///< By its weight, more often than was recorded.
  kProducers,   ///< All its inputs come from where the node's did.
  kGuess,       ///< Enough of its inputs do. A later call with a better claim displaces it.
  kNew,         ///< No node.
};
std::string_view to_string(MatchKind kind);

struct Match {
  NodeId node = kNoNode;
  MatchKind kind = MatchKind::kNew;
  /// The index of an earlier call that was guessed to be this node, wrongly as it turns out; or -1.
  int32_t displaced = -1;
};

struct MatcherOptions {
  /// Nodes with hooks, by id. They need better evidence, and skipping one can raise a doubt.
  const std::vector<bool>* guarded = nullptr;
  /// The forward starts somewhere inside the model, so its inputs have no recorded producers.
  bool partial = false;
};

/// Follows one forward through recorded paths, call by call. It reads `paths` and never writes it.
class Matcher {
 public:
  Matcher(const Paths& paths, MatcherOptions options);

  Match match(const Call& call) {
    const uint64_t signature = call.signature();
    for (const Transition& step : paths_.transitions[previous_ + 1]) {
      if (step.signature == signature && (step.in_loop || visits_[step.target] < 0) &&
          (!step.compares_shapes || paths_.shapes_agree(paths_.graph[step.target], call))) {
        if (searched_) [[unlikely]] {
          note_step_after_search(call, step.target);
        }
        visit(step.target);
        return {step.target, MatchKind::kTransition};
      }
    }
    return search(call);
  }

  /// The origin of an output of the call that was matched last.
  Origin origin(const Call& call, const Match& match, int32_t output) const {
    const Value made = match.node == kNoNode
                           ? Value{Value::kUnseen, static_cast<int32_t>(unseen_.size()) - 1}
                           : Value{match.node, output};
    return {made, call.transparent && !call.inputs.empty() ? call.inputs[0].origin.source : made};
  }

  /// How many calls have been matched, which is the index of the next.
  int32_t calls() const { return calls_; }
  /// Every call so far took a recorded step.
  bool on_recorded_path() const { return !searched_; }

  /// At the end of the forward: a guarded node that did not run, although what follows it did and
  /// an unmatched call looked like it; or one that another reading of the forward would have given
  /// to another call.
  std::optional<Doubt> unresolved_doubt() const;

 private:
  /// A call that matched nothing.
  struct Unseen {
    /// The sources, known to the graph, that it derives from.
    absl::InlinedVector<Value, 2> lineage;
    /// For a view, cast or dropout: the nearest known producer behind it.
    std::optional<Value> looks_at;
  };
  struct Evidence {
    int score = 0;
    bool exact = true;
  };

  void visit(NodeId node) {
    visits_[node] = calls_++;
    previous_ = node;
  }
  Match search(const Call& call);
  Match match_anchor(const Call& call, const NodeList& nodes);
  Match match_by_inputs(const Call& call);
  Match give_up(const Call& call);
  void note_step_after_search(const Call& call, NodeId node);
  void note_detour(const Call& call, const Match& match);
  std::vector<NodeId> candidates(const Call& call) const;
  void append_near(const NodeList& nodes, std::vector<NodeId>& out) const;
  bool available(NodeId node, const Call& call) const;
  bool due(NodeId node) const;
  Evidence weigh(NodeId node, const Call& call) const;
  int weigh_port(const Origin& seen, std::span<const Origin> recorded) const;
  bool reaches(Value from, Value wanted, bool through_skipped) const;
  bool reads_a_guess(const Call& call) const;
  bool outside_model(const Call& call) const;
  bool ran(Value value) const { return value.is_node() && visits_[value.node] >= 0; }
  bool guarded(NodeId node) const {
    return options_.guarded != nullptr && (*options_.guarded)[node];
  }
  std::vector<NodeId> skipped_from(NodeId node) const;
  bool bypassed(NodeId node, int32_t after) const;

  const Paths& paths_;
  MatcherOptions options_;
  /// The index of each node's latest call, or -1.
  std::vector<int32_t> visits_;
  int32_t calls_ = 0;
  NodeId previous_ = kNoNode;
  bool searched_ = false;
  /// Both are empty until the first search.
  std::vector<bool> guessed_;
  std::vector<bool> repeated_;
  std::vector<Unseen> unseen_;
  /// Kept only where nodes can be guarded.
  Detour detour_;
  /// Nodes that unmatched calls resembled, each list with the first such call.
  std::vector<std::pair<const NodeList*, int32_t>> doubts_;
  absl::flat_hash_map<const NodeList*, bool> doubted_;
};

}  // namespace netfold::detail
