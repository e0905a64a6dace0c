#include <absl/container/flat_hash_map.h>
#include <netfold/graph/detail/loop_detection.h>

#include <algorithm>
#include <boost/graph/compressed_sparse_row_graph.hpp>
#include <boost/graph/strong_components.hpp>
#include <map>
#include <ranges>

namespace netfold::detail {
namespace {

/// How many times one weighted call may occur in the body of a loop that is still found.
constexpr int kOccurrencesTried = 8;
constexpr uint64_t kHashBase = 0x100000001B3ULL;

uint64_t identity(const TracedCall& call) { return mix(call.key, call.anchor); }

/// Keeps the sequence of weighted calls free of repeats: whenever its end shows the same run twice,
/// with data carried between the two, the second run is folded onto the first. Inner loops
/// therefore fold before outer ones, whatever their trip counts.
class RepeatFolder {
 public:
  RepeatFolder(const Trace& trace, CallClasses& classes) : trace_(trace), classes_(classes) {}

  /// `end` is the index of the next weighted call, or of the trace's end.
  void push(int32_t call, int32_t end) {
    const uint64_t key = identity(trace_.calls[call]);
    const auto [latest, first] = latest_.try_emplace(key, -1);
    runs_.push_back({key, prefix_hash(height()) * kHashBase + key, latest->second, call, call});
    latest->second = height() - 1;
    if (powers_.size() <= runs_.size()) {
      powers_.push_back(powers_.back() * kHashBase);
    }
    while (fold_once(end)) {
    }
  }

 private:
  struct Entry {
    uint64_t key;
    /// Polynomial hash of all keys up to and including this one.
    uint64_t hash;
    /// The previous entry with this key, or -1.
    int32_t previous;
    int32_t first_call;
    int32_t last_call;
  };

  int32_t height() const { return static_cast<int32_t>(runs_.size()); }
  uint64_t prefix_hash(int32_t count) const { return count == 0 ? 0 : runs_[count - 1].hash; }
  uint64_t hash(int32_t begin, int32_t length) const {
    return prefix_hash(begin + length) - prefix_hash(begin) * powers_[length];
  }

  bool fold_once(int32_t end) {
    int32_t earlier = runs_.back().previous;
    for (int tried = 0; earlier >= 0 && tried < kOccurrencesTried; ++tried) {
      const int32_t period = height() - 1 - earlier;
      const int32_t begin = height() - 2 * period;
      if (begin < 0) {
        break;
      }
      if (hash(begin, period) == hash(begin + period, period) && !refused(period)) {
        if (carries(begin, period, end)) {
          fold(begin, period);
          return true;
        }
        refusals_[period] = height();
      }
      earlier = runs_[earlier].previous;
    }
    return false;
  }

  /// After independent passes, the same period is tried again only a whole pass later: a window
  /// that starts in mid-pass would cost quadratic time and could mistake an inner loop for the
  /// carry.
  bool refused(int32_t period) const {
    const auto refusal = refusals_.find(period);
    return refusal != refusals_.end() && height() < refusal->second + period;
  }

  void fold(int32_t begin, int32_t period) {
    for (int32_t i = period - 1; i >= 0; --i) {
      Entry& kept = runs_[begin + i];
      const Entry& repeat = runs_.back();
      classes_.unite(kept.first_call, repeat.first_call);
      kept.last_call = repeat.last_call;
      latest_[repeat.key] = repeat.previous;
      runs_.pop_back();
    }
    std::erase_if(refusals_, [this](const auto& refusal) { return refusal.second > height(); });
  }

  /// Lays the second pass over the first, and looks for a cycle through an edge between the two.
  bool carries(int32_t begin, int32_t period, int32_t end) {
    absl::flat_hash_map<int32_t, int32_t> position;
    for (int32_t i = 0; i < 2 * period; ++i) {
      position[classes_.root(runs_[begin + i].first_call)] = i % period;
    }
    const int32_t first = runs_[begin].last_call;
    const int32_t second = runs_[begin + period].first_call;
    absl::flat_hash_map<uint64_t, size_t> slots;
    absl::flat_hash_map<uint64_t, uint64_t> ordinals;
    std::vector<size_t> slot_of;
    std::vector<std::pair<size_t, size_t>> edges;
    std::vector<std::pair<size_t, size_t>> crossing;
    uint64_t segment = 0;
    for (int32_t index = first; index < end; ++index) {
      const TracedCall& call = trace_.calls[index];
      if (call.anchor != 0) {
        const int32_t root = classes_.root(index);
        segment = position.contains(root) ? position[root] : period + root;
        ordinals.clear();
      }
      const uint64_t slot = mix(segment, call.key, ordinals[call.key]++);
      slot_of.push_back(slots.try_emplace(slot, slots.size()).first->second);
      for (const TracedInput& input : call.inputs) {
        if (input.producer.node >= first) {
          edges.emplace_back(slot_of[input.producer.node - first], slot_of.back());
          if (input.producer.node < second && index >= second) {
            crossing.push_back(edges.back());
          }
        }
      }
    }
    if (crossing.empty()) {
      return false;
    }
    const boost::compressed_sparse_row_graph<> graph(boost::edges_are_unsorted_multi_pass,
                                                     edges.begin(), edges.end(), slots.size());
    std::vector<size_t> component(slots.size());
    boost::strong_components(graph, boost::make_iterator_property_map(
                                        component.begin(), get(boost::vertex_index, graph)));
    return std::ranges::any_of(crossing, [&](const auto& edge) {
      return component[edge.first] == component[edge.second];
    });
  }

  const Trace& trace_;
  CallClasses& classes_;
  std::vector<Entry> runs_;
  std::vector<uint64_t> powers_{1};
  absl::flat_hash_map<uint64_t, int32_t> latest_;
  /// The height at which each period was last found to carry nothing.
  std::map<int32_t, int32_t> refusals_;
};

/// Lets the weighted calls that directly follow a loop, in the order given, join it as a part of
/// one more pass.
void absorb_partial_pass(const Trace& trace, const std::vector<int32_t>& anchors,
                         const std::vector<bool>& repeats, CallClasses& classes) {
  absl::flat_hash_map<uint64_t, int32_t> body;
  for (const int32_t call : anchors) {
    const uint64_t key = identity(trace.calls[call]);
    if (repeats[call]) {
      body[key] = call;
    } else if (const auto twin = body.extract(key); twin && classes.size(call) == 1) {
      classes.unite(twin.mapped(), call);
    } else {
      body.clear();
    }
  }
}

}  // namespace

void unite_looping_anchors(const Trace& trace, CallClasses& classes) {
  const auto count = static_cast<int32_t>(trace.calls.size());
  std::vector<int32_t> anchors;
  for (int32_t call = 0; call < count; ++call) {
    if (trace.calls[call].anchor != 0) {
      anchors.push_back(call);
    }
  }
  RepeatFolder folder(trace, classes);
  for (size_t i = 0; i < anchors.size(); ++i) {
    folder.push(anchors[i], i + 1 < anchors.size() ? anchors[i + 1] : count);
  }
  std::vector<bool> repeats(trace.calls.size());
  for (const int32_t call : anchors) {
    repeats[call] = classes.size(call) > 1;
  }
  absorb_partial_pass(trace, anchors, repeats, classes);
  std::ranges::reverse(anchors);
  absorb_partial_pass(trace, anchors, repeats, classes);
}

}  // namespace netfold::detail
