#include <absl/container/flat_hash_map.h>
#include <netfold/graph/detail/loop_detection.h>
#include <netfold/graph/detail/loop_folding.h>

#include <algorithm>
#include <boost/range/irange.hpp>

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
    unite_by_position();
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
      // A pass's last reader of a value is not the next pass's first.
      const bool same_pass = call.pass < 0 || trace_.calls[made.node].pass == call.pass;
      const uint64_t name = mix(call.key, input->port, made.output, same_pass);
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

  /// The calls between two weighted ones, or between one and an end of the trace.
  struct Gap {
    int32_t before;
    int32_t after;
  };

  /// What the data flow does not tie to a loop's weights, like a counter, keeps its place between
  /// them.
  void unite_by_position() {
    std::vector<Gap> gaps{{-1, count_}};
    for (int32_t index = 0; index < count_; ++index) {
      if (trace_.calls[index].anchor != 0) {
        gaps.back().after = index;
        gaps.push_back({index, count_});
      }
    }
    const auto loop_step = [this](int32_t anchor) {
      return anchor >= 0 && anchor < count_ && automatic_[anchor] ? classes_.root(anchor) : -1;
    };
    // First gaps inside loops, then those that lead into one, then those that lead out of one.
    for (const auto& [from_start, from_end] :
         {std::pair(true, true), {false, true}, {true, false}}) {
      absl::flat_hash_map<std::pair<int32_t, int32_t>, Gap> latest;
      for (const Gap& gap : gaps) {
        const std::pair ends(from_start ? loop_step(gap.before) : 0,
                             from_end ? loop_step(gap.after) : 0);
        if (ends.first < 0 || ends.second < 0) {
          continue;
        }
        const auto [earlier, first_seen] = latest.try_emplace(ends, gap);
        if (!first_seen && from_start) {
          unite_along(earlier->second.before, gap.before, 1, false);
        }
        if (!first_seen && from_end) {
          unite_along(earlier->second.after, gap.after, -1,
                      !from_start && loop_step(earlier->second.before) != loop_step(gap.before));
        }
        earlier->second = gap;
      }
    }
  }

  /// Walks away from two passes of a weighted call, for as long as the calls correspond.
  void unite_along(int32_t earlier, int32_t later, int32_t direction, bool enters) {
    const int32_t trips = classes_.size(later);
    while (corresponds(earlier += direction, later += direction, enters)) {
      unite_if_disjoint(earlier, later, trips);
      if (classes_.root(earlier) != classes_.root(later)) {
        return;
      }
    }
  }

  /// The calls have one name, and each input is the same, the same step, or carried between them.
  /// Where one of them `enters` the loop, the two need not read the same step.
  bool corresponds(int32_t earlier, int32_t later, bool enters) {
    if (earlier < 0 || later >= count_) {
      return false;
    }
    const TracedCall& first = trace_.calls[earlier];
    const TracedCall& second = trace_.calls[later];
    const auto agree = [&](const TracedInput& one, const TracedInput& other) {
      const int32_t ours = one.producer.node;
      const int32_t theirs = other.producer.node;
      if (ours == theirs ||
          (ours >= 0 && theirs >= 0 && classes_.root(ours) == classes_.root(theirs))) {
        return true;
      }
      // Had the first call's producer run again, the same step would have read that.
      const auto ran_again = [&](int32_t call) {
        return classes_.root(call) == classes_.root(ours);
      };
      const auto between = boost::irange(earlier, later);
      return theirs >= earlier &&
             (enters || ours < 0 || std::none_of(between.begin(), between.end(), ran_again));
    };
    return first.anchor == 0 && second.anchor == 0 && first.key == second.key &&
           (classes_.root(earlier) == classes_.root(later) ||
            std::ranges::equal(first.inputs, second.inputs, agree));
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
