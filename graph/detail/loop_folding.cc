#include <absl/container/flat_hash_map.h>
#include <netfold/graph/detail/loop_detection.h>
#include <netfold/graph/detail/loop_folding.h>

#include <algorithm>

namespace netfold::detail {
namespace {

/// Weighted calls fold by their weights. The rest follow from them along the data flow, so that a
/// branch inside a loop's body shifts nothing.
class LoopFolder {
 public:
  LoopFolder(const Trace& trace, bool automatic)
      : trace_(trace),
        count_(static_cast<int32_t>(trace.calls.size())),
        classes_(trace.calls.size()),
        automatic_(trace.calls.size()),
        trips_(trace.calls.size(), 1) {
    if (automatic) {
      unite_looping_anchors(trace, classes_);
    }
    for (const uint64_t loop : trace.passes) {
      ++marked_trips_[loop];
    }
  }

  CallClasses run() && {
    if (!find_loops()) {
      return std::move(classes_);
    }
    unite_marked_by_count(true);
    unite_by_producer();
    unite_by_consumer();
    if (!trace_.passes.empty()) {
      unite_marked_by_count(false);
    }
    unite_by_producer();
    unite_by_consumer();
    return std::move(classes_);
  }

 private:
  using Firsts = absl::flat_hash_map<uint64_t, int32_t>;

  /// Flags what depends on an unmarked loop, and notes how many passes each call can have.
  bool find_loops() {
    bool found = !trace_.passes.empty();
    int32_t trips = 1;
    for (int32_t index = 0; index < count_; ++index) {
      const TracedCall& call = trace_.calls[index];
      if (call.anchor != 0) {
        trips = classes_.size(index);
        automatic_[index] = trips > 1;
        found = found || trips > 1;
      } else {
        automatic_[index] = std::ranges::any_of(call.inputs, [this](const TracedInput& input) {
          return input.producer.is_node() && automatic_[input.producer.node];
        });
      }
      trips_[index] = std::max(trips, call.pass < 0 ? 1 : marked_trips_[trace_.passes[call.pass]]);
    }
    return found;
  }

  /// Two classes that have more calls together than their loop has passes meet in some pass, like a
  /// loop's last step and the one before the loop that makes its first state. They stay apart.
  void unite_if_disjoint(int32_t kept, int32_t joining, int32_t trips) {
    if (classes_.size(kept) + classes_.size(joining) <=
        std::max({trips, trips_[kept], trips_[joining]})) {
      classes_.unite(kept, joining);
    }
  }

  /// The nth call of one name in each pass of a marked loop.
  void unite_marked_by_count(bool anchors) {
    Firsts firsts;
    absl::flat_hash_map<uint64_t, uint64_t> ordinals;
    for (int32_t index = 0; index < count_; ++index) {
      const TracedCall& call = trace_.calls[index];
      if (call.pass < 0 || (call.anchor != 0) != anchors) {
        continue;
      }
      const uint64_t name = mix(call.key, call.anchor);
      const uint64_t ordinal = ordinals[mix(name, call.pass)]++;
      const int32_t first = firsts.try_emplace(mix(name, ordinal), index).first->second;
      if (anchors) {
        classes_.unite(first, index);
      } else {
        unite_if_disjoint(first, index, 1);
      }
    }
  }

  /// The input that places a call within its pass: the latest one that a loop made.
  const TracedInput* leading_input(const TracedCall& call) const {
    const TracedInput* leading = nullptr;
    for (const TracedInput& input : call.inputs) {
      const Value made = input.producer;
      if (made.is_node() && (call.pass >= 0 || automatic_[made.node]) &&
          (leading == nullptr || made.node > leading->producer.node)) {
        leading = &input;
      }
    }
    return leading;
  }

  /// Calls of one name that read the same step of different passes.
  void unite_by_producer() {
    Firsts firsts;
    absl::flat_hash_map<uint64_t, uint64_t> ordinals;
    for (int32_t index = 0; index < count_; ++index) {
      const TracedCall& call = trace_.calls[index];
      const TracedInput* input = call.anchor == 0 ? leading_input(call) : nullptr;
      if (input == nullptr) {
        continue;
      }
      const Value made = input->producer;
      const uint64_t name = mix(call.key, input->port, made.output);
      const uint64_t ordinal = ordinals[mix(name, made.node, call.pass)]++;
      const uint64_t step = mix(name, classes_.root(made.node), ordinal);
      classes_.unite(firsts.try_emplace(step, index).first->second, index);
    }
  }

  /// Calls of one name that feed the same step of different passes, like the `x[t]` that opens one.
  void unite_by_consumer() {
    Firsts lasts;
    std::vector<bool> feeds_loop = automatic_;
    for (int32_t index = count_ - 1; index >= 0; --index) {
      for (const TracedInput& input : trace_.calls[index].inputs) {
        const int32_t made = input.producer.node;
        if (made < 0 || trace_.calls[made].anchor != 0 ||
            !(feeds_loop[index] || trace_.calls[made].pass >= 0)) {
          continue;
        }
        feeds_loop[made] = feeds_loop[made] || feeds_loop[index];
        const uint64_t step = mix(trace_.calls[made].key, classes_.root(index), input.port);
        const auto [last, first_seen] = lasts.try_emplace(step, made);
        unite_if_disjoint(last->second, made, classes_.size(index));
        if (classes_.size(made) > classes_.size(last->second)) {
          last->second = made;
        }
      }
    }
  }

  const Trace& trace_;
  int32_t count_;
  CallClasses classes_;
  std::vector<bool> automatic_;
  std::vector<int32_t> trips_;
  absl::flat_hash_map<uint64_t, int32_t> marked_trips_;
};

}  // namespace

CallClasses fold_loops(const Trace& trace, bool automatic) {
  return LoopFolder(trace, automatic).run();
}

}  // namespace netfold::detail
