#include <netfold/graph/detail/detour.h>

#include <algorithm>
#include <limits>

namespace netfold::detail {
namespace {

// Bounds that keep the time linear in the detour's length. Reaching one keeps a doubt open.
constexpr size_t kAncestorsVisited = 64;
constexpr int kRounds = 8;

/// What a tensor derives from: the nearest settled values, weights and factories behind it.
struct Roots {
  absl::InlinedVector<uint64_t, 8> found;
  bool complete = true;

  bool meet(const Roots& other) const {
    return !complete || !other.complete ||
           std::ranges::find_first_of(found, other.found) != found.end();
  }
};

/// Collects roots breadth first. `expand(item, roots, add)` notes a root or adds further items.
template <typename Item, typename Expand>
Roots search_roots(std::span<const Item> first, const Expand& expand) {
  Roots roots;
  absl::InlinedVector<Item, 16> queue(first.begin(), first.end());
  const auto add = [&](const Item& item) {
    if (!std::ranges::contains(queue, item)) {
      queue.push_back(item);
    }
  };
  for (size_t next = 0; next < queue.size() && roots.complete; ++next) {
    expand(Item(queue[next]), roots, add);
    roots.complete = queue.size() <= kAncestorsVisited;
  }
  return roots;
}

/// The other nodes that a call could be, going by its name alone.
NodeList twins_of(const Paths& paths, const DetourCall& call) {
  NodeList twins;
  const auto named = call.fixed ? paths.by_key.end() : paths.by_key.find(call.key);
  if (named != paths.by_key.end()) {
    std::ranges::copy_if(
        nodes_near(named->second, call.previous), std::back_inserter(twins), [&](NodeId node) {
          return node != call.node && paths.identities[node].anchor == 0 &&
                 !paths.graph[node].in_loop && !std::ranges::contains(call.other_shapes, node);
        });
  }
  return twins;
}

/// For each node, its first and its last call, or -1.
struct Visits {
  std::vector<int32_t> first;
  std::vector<int32_t> last;

  bool has(NodeId node) const { return first[node] >= 0; }
  void add(NodeId node, int32_t call) {
    first[node] = has(node) ? first[node] : call;
    last[node] = call;
  }
};

/// When each node would have had to run, going by the order in which recordings reached it and the
/// landmarks.
class Windows {
 public:
  Windows(const Paths& paths, const Visits& landmarks)
      : after_(landmarks.first.size(), -1), before_(after_.size(), kNever) {
    std::vector<NodeId> known;
    std::vector<NodeList> next(after_.size());
    std::vector<NodeList> previous(after_.size());
    for (NodeId node = 0; std::cmp_less(node, after_.size()); ++node) {
      if (landmarks.has(node)) {
        known.push_back(node);
      }
      for (const Transition& step : paths.transitions[node + 1]) {
        next[node].push_back(step.target);
        previous[step.target].push_back(node);
      }
    }
    // The tightest landmarks go first, so no node is reached twice.
    std::ranges::sort(known, std::greater(), [&](NodeId node) { return landmarks.first[node]; });
    spread(known, landmarks.first, next, -1, after_);
    std::ranges::sort(known, std::less(), [&](NodeId node) { return landmarks.last[node]; });
    spread(known, landmarks.last, previous, kNever, before_);
  }

  bool allow(NodeId node, int32_t call) const {
    return after_[node] <= call && call <= before_[node];
  }

 private:
  static constexpr int32_t kNever = std::numeric_limits<int32_t>::max();

  /// Hands each landmark's time on to the nodes that it leads to and that have `none`.
  static void spread(const std::vector<NodeId>& landmarks, const std::vector<int32_t>& times,
                     const std::vector<NodeList>& neighbours, int32_t none,
                     std::vector<int32_t>& bounds) {
    std::vector<NodeId> pending;
    for (const NodeId landmark : landmarks) {
      for (pending = {landmark}; !pending.empty();) {
        const NodeId node = pending.back();
        pending.pop_back();
        for (const NodeId reached : neighbours[node]) {
          if (bounds[reached] == none) {
            bounds[reached] = times[landmark];
            pending.push_back(reached);
          }
        }
      }
    }
  }

  std::vector<int32_t> after_;
  std::vector<int32_t> before_;
};

/// A call and its node are *settled* once they are beyond doubt, and then serve as landmarks for
/// the others. Weighted calls are settled from the start, and so are recorded steps that follow
/// from settled calls.
///
/// A pair that merely has no rival may be two operators of different branches. Such pairs are
/// settled in later rounds if they are in order, and only dismiss a rivalry in which the call and
/// the node each have a fitting partner already, as the two products of an attention layer do.
class Review {
 public:
  Review(const Paths& paths, const Detour& detour, const std::vector<bool>& guarded)
      : paths_(paths),
        detour_(detour),
        calls_(detour.calls),
        guarded_(guarded),
        settled_(calls_.size()),
        landmarks_{detour.earlier_visits, detour.earlier_visits} {
    std::vector<int32_t> runs(paths.identities.size());
    for (const DetourCall& call : calls_) {
      if (call.node != kNoNode) {
        ++runs[call.node];
      }
    }
    // The passes of a loop have no order among their nodes, and are left to the Matcher.
    for (size_t at = 0; at < calls_.size(); ++at) {
      const NodeId node = calls_[at].node;
      if (node != kNoNode && (calls_[at].fixed || paths_.graph[node].in_loop || runs[node] > 1 ||
                              landmarks_.has(node))) {
        settle(at);
      }
    }
  }

  std::optional<Doubt> run() {
    std::optional<Doubt> doubt;
    for (int round = 0; round < kRounds; ++round) {
      settle_recorded_steps();
      const Windows windows(paths_, landmarks_);
      std::vector<size_t> paired;
      Visits matched = landmarks_;
      std::vector<std::pair<size_t, NodeId>> rivalries;
      for (size_t at = 0; at < calls_.size(); ++at) {
        if (settled_[at] || calls_[at].fixed) {
          continue;
        }
        const size_t known = rivalries.size();
        find_rivals(at, windows, rivalries);
        if (const NodeId own = calls_[at].node; own != kNoNode && fits(at, own, windows)) {
          matched.add(own, index(at));
          if (rivalries.size() == known) {
            paired.push_back(at);
          }
        }
      }
      doubt.reset();
      std::vector<bool> contested(paths_.identities.size());
      for (const auto& [at, rival] : rivalries) {
        contested[rival] = true;
        const NodeId own = calls_[at].node;
        const NodeId moved = own != kNoNode && guarded_[own] ? own : rival;
        if (guarded_[moved]) {
          doubt = {index(at), moved};
          if (own == kNoNode || !matched.has(own) || !matched.has(rival)) {
            return doubt;
          }
        }
      }
      if (!doubt) {
        break;
      }
      const Windows as_matched(paths_, matched);
      std::erase_if(paired, [&](size_t at) {
        return contested[calls_[at].node] || !as_matched.allow(calls_[at].node, index(at));
      });
      if (paired.empty()) {
        break;
      }
      std::ranges::for_each(paired, [this](size_t at) { settle(at); });
    }
    return doubt;
  }

 private:
  int32_t index(size_t at) const { return detour_.start + static_cast<int32_t>(at); }
  bool is_settled_call(int32_t call) const {
    return call < detour_.start || settled_[call - detour_.start];
  }

  void settle(size_t at) {
    settled_[at] = true;
    landmarks_.add(calls_[at].node, index(at));
  }

  /// Calls with the same history, name and inputs are one node.
  void settle_recorded_steps() {
    for (size_t at = 0; at < calls_.size(); ++at) {
      const DetourCall& call = calls_[at];
      if (!settled_[at] && call.recorded_step && call.node != kNoNode &&
          is_settled_call(index(at) - 1) &&
          std::ranges::all_of(call.inputs,
                              [this](const auto& input) { return is_settled_call(input.call); })) {
        settle(at);
      }
    }
  }

  void find_rivals(size_t at, const Windows& windows,
                   std::vector<std::pair<size_t, NodeId>>& rivalries) const {
    for (const NodeId node : twins_of(paths_, calls_[at])) {
      if (!landmarks_.has(node) && fits(at, node, windows)) {
        rivalries.emplace_back(at, node);
      }
    }
  }

  bool fits(size_t at, NodeId node, const Windows& windows) const {
    if (!windows.allow(node, index(at))) {
      return false;
    }
    const auto& ports = paths_.identities[node].origins;
    return std::ranges::all_of(calls_[at].inputs, [&](const DetourCall::Input& input) {
      return std::cmp_greater_equal(input.port, ports.size()) || ports[input.port].empty() ||
             roots_of(input).meet(roots_of(ports[input.port]));
    });
  }

  /// Through the calls of this forward, any of which may be new.
  Roots roots_of(const DetourCall::Input& input) const {
    using Input = DetourCall::Input;
    return search_roots<Input>({&input, 1}, [this](Input item, Roots& roots, const auto& add) {
      if (is_settled_call(item.call)) {
        roots.found.push_back(item.producer.bits());
        return;
      }
      const DetourCall& producer = calls_[item.call - detour_.start];
      if (producer.inputs.empty()) {
        roots.found.push_back(producer.key);
      }
      std::ranges::for_each(producer.inputs, add);
    });
  }

  /// Through the nodes of the recordings, any of which may have been skipped.
  Roots roots_of(std::span<const Origin> port) const {
    return search_roots<Origin>(port, [this](Origin item, Roots& roots, const auto& add) {
      if (!item.producer.is_node() || landmarks_.has(item.producer.node)) {
        roots.found.push_back(item.producer.bits());
        return;
      }
      const Identity& producer = paths_.identities[item.producer.node];
      if (producer.origins.empty()) {
        roots.found.push_back(producer.key);
      }
      for (const auto& origins : producer.origins) {
        std::ranges::for_each(origins, add);
      }
    });
  }

  const Paths& paths_;
  const Detour& detour_;
  const std::vector<DetourCall>& calls_;
  const std::vector<bool>& guarded_;
  std::vector<bool> settled_;
  Visits landmarks_;
};

}  // namespace

std::optional<Doubt> find_other_reading(const Paths& paths, const Detour& detour,
                                        const std::vector<bool>& guarded) {
  const auto is_guarded = [&](NodeId node) { return node != kNoNode && guarded[node]; };
  const bool at_stake = std::ranges::any_of(detour.calls, [&](const DetourCall& call) {
    const NodeList twins = twins_of(paths, call);
    return !twins.empty() && (is_guarded(call.node) || std::ranges::any_of(twins, is_guarded));
  });
  return at_stake ? Review(paths, detour, guarded).run() : std::nullopt;
}

}  // namespace netfold::detail
