#include <absl/container/flat_hash_map.h>
#include <netfold/compression/pruning/detail/axis_solver.h>
#include <netfold/graph/error.h>

#include <algorithm>

namespace netfold::detail {

AxisSolver::Id AxisSolver::add(int64_t size) {
  axes_.push_back({size});
  return classes_.add(1);
}

void AxisSolver::same(Id a, Id b) {
  const Cause cause = std::min(axes_[find(a)].cause, axes_[find(b)].cause);
  axes_[classes_.join(a, b)].cause = cause;
}

void AxisSolver::link(Id from, Id to, std::function<int64_t(int64_t)> position) {
  links_.push_back({from, to, std::move(position)});
}

void AxisSolver::reshape(std::span<const Id> from, std::span<const Id> to, Cause cause) {
  Segment segment{.cause = cause};
  int64_t read = 1;
  int64_t written = 1;
  while (!from.empty() || !to.empty()) {
    const bool reads = to.empty() || (!from.empty() && read <= written);
    std::span<const Id>& side = reads ? from : to;
    if (const Id axis = side.front(); size(axis) > 1) {
      (reads ? segment.from : segment.to).push_back(axis);
      (reads ? read : written) *= size(axis);
    }
    side = side.subspan(1);
    if (read != written || read == 1) {
      continue;
    }
    if (segment.from.size() == 1 && segment.to.size() == 1) {
      same(segment.from[0], segment.to[0]);
    } else {
      segments_.push_back(segment);
    }
    segment = {.cause = cause};
    read = written = 1;
  }
}

void AxisSolver::keep_whole(Id axis, Cause cause) {
  AxisState& state = axes_[find(axis)];
  if (cause >= state.cause) {
    return;
  }
  state.cause = cause;
  for (int32_t i = 0; state.first >= 0 && i < state.size; ++i) {
    Cause& own = labels_[sets_.find(state.first + i)].cause;
    own = std::min(own, cause);
  }
}

AxisSolver::Label AxisSolver::first_label(Id axis) {
  AxisState& state = axes_[find(axis)];
  if (state.first < 0) {
    state.first = sets_.add(state.size);
    labels_.resize(sets_.size(), {state.cause});
  }
  return state.first;
}

void AxisSolver::join(Label a, Label b) {
  const LabelState first = labels_[sets_.find(a)];
  const LabelState second = labels_[sets_.find(b)];
  labels_[sets_.join(a, b)] = {std::min(first.cause, second.cause), first.made || second.made};
}

AxisSolver::Cause AxisSolver::closed(Id axis) {
  AxisState& state = axes_[find(axis)];
  if (state.cause != kFree || state.first < 0) {
    return state.cause;
  }
  Cause least = kFree;
  for (int32_t i = 0; i < state.size; ++i) {
    const Cause own = labels_[sets_.find(state.first + i)].cause;
    if (own == kFree) {
      return kFree;
    }
    least = std::min(least, own);
  }
  return state.cause = least;
}

/// If one side of the segment is whole, so is the other.
void AxisSolver::spread(const Segment& segment) {
  for (const auto& [side, other] :
       {std::pair(&segment.from, &segment.to), std::pair(&segment.to, &segment.from)}) {
    std::vector<Cause> causes;
    for (const Id axis : *side) {
      causes.push_back(closed(axis));
    }
    // The axis that was closed last is the one that would have carried the channels.
    if (const auto [least, last] = std::ranges::minmax(causes); last != kFree) {
      for (const Id axis : *other) {
        keep_whole(axis, least < kOrdinary ? least : last);
      }
    }
  }
}

std::vector<std::pair<AxisSolver::Label, AxisSolver::Label>> AxisSolver::pairs(
    const Segment& segment, size_t from, size_t to) {
  const auto stride = [&](const std::vector<Id>& side, size_t index) {
    int64_t product = 1;
    while (++index < side.size()) {
      product *= size(side[index]);
    }
    return product;
  };
  const Id a = segment.from[from];
  const Id b = segment.to[to];
  const int64_t a_stride = stride(segment.from, from);
  const int64_t b_stride = stride(segment.to, to);
  const Label a_first = first_label(a);
  const Label b_first = first_label(b);
  const int64_t period = std::lcm(a_stride * size(a), b_stride * size(b));
  const int64_t step = std::gcd(a_stride, b_stride);
  std::vector<std::pair<Label, Label>> met;
  for (int64_t element = 0; element < period; element += step) {
    met.emplace_back(a_first + element / a_stride % size(a),
                     b_first + element / b_stride % size(b));
  }
  return met;
}

/// How many free labels that a layer makes, and how many free ones in all, joining would leave.
std::pair<int64_t, int64_t> AxisSolver::freedom(const std::vector<std::pair<Label, Label>>& pairs) {
  DisjointSets trial;
  absl::flat_hash_map<Label, int32_t> members;
  const auto member = [&](Label label) {
    const auto [found, first] = members.try_emplace(sets_.find(label), trial.size());
    trial.add(first ? 1 : 0);
    return found->second;
  };
  for (const auto& [a, b] : pairs) {
    const int32_t first = member(a);
    trial.join(first, member(b));
  }
  std::vector<LabelState> joined(trial.size());
  for (const auto& [label, index] : members) {
    LabelState& state = joined[trial.find(index)];
    state = {std::min(state.cause, labels_[label].cause), state.made || labels_[label].made};
  }
  std::pair<int64_t, int64_t> counts;
  for (int32_t index = 0; index < std::ssize(joined); ++index) {
    if (trial.find(index) == index && joined[index].cause == kFree) {
      counts.first += joined[index].made ? 1 : 0;
      ++counts.second;
    }
  }
  return counts;
}

/// Lets one axis on each side carry the channels. Any choice is exact, since the elements that stay
/// keep their order; the best leaves the finest choice of channels.
void AxisSolver::choose(const Segment& segment) {
  spread(segment);
  std::vector<std::pair<size_t, size_t>> candidates;
  for (size_t from = 0; from < segment.from.size(); ++from) {
    for (size_t to = 0; to < segment.to.size(); ++to) {
      if (closed(segment.from[from]) == kFree && closed(segment.to[to]) == kFree) {
        candidates.emplace_back(from, to);
      }
    }
  }
  if (candidates.empty()) {
    return;
  }
  auto best = candidates[0];
  std::pair<int64_t, int64_t> most(-1, -1);
  for (const auto& candidate :
       std::span(candidates).first(candidates.size() > 1 ? candidates.size() : 0)) {
    if (const auto left = freedom(pairs(segment, candidate.first, candidate.second)); left > most) {
      most = left;
      best = candidate;
    }
  }
  for (const auto& [a, b] : pairs(segment, best.first, best.second)) {
    join(a, b);
  }
  for (const auto& [side, carrier] :
       {std::pair(&segment.from, best.first), std::pair(&segment.to, best.second)}) {
    for (size_t index = 0; index < side->size(); ++index) {
      if (index != carrier && closed((*side)[index]) == kFree) {
        keep_whole((*side)[index], segment.cause);
      }
    }
  }
}

void AxisSolver::solve() {
  for (const Id axis : made_) {
    const Label first = first_label(axis);
    for (int32_t i = 0; i < size(axis); ++i) {
      labels_[first + i].made = true;
    }
  }
  for (const auto& [from, to, position] : links_) {
    if (axes_[find(from)].cause != kFree && axes_[find(to)].cause != kFree) {
      continue;
    }
    const Label a = first_label(from);
    const Label b = first_label(to);
    for (int32_t i = 0; i < size(from); ++i) {
      const int64_t other = position(i);
      if (other < 0 || other >= size(to)) {
        throw Error("filter_pruning", "a channel rule links a channel to position " +
                                          std::to_string(other) + " of an axis of length " +
                                          std::to_string(size(to)) + ".");
      }
      join(a + i, b + static_cast<Label>(other));
    }
  }
  for (const Segment& segment : segments_) {
    spread(segment);
  }
  std::for_each(segments_.rbegin(), segments_.rend(), [this](const auto& each) { spread(each); });
  for (const Segment& segment : segments_) {
    choose(segment);
  }
}

std::vector<AxisSolver::Label> AxisSolver::labels(Id axis) {
  const AxisState& state = axes_[find(axis)];
  std::vector<Label> roots;
  for (int32_t i = 0; state.first >= 0 && i < state.size; ++i) {
    roots.push_back(sets_.find(state.first + i));
  }
  if (std::ranges::none_of(roots, [this](Label label) { return is_made(label); })) {
    roots.clear();
  }
  return roots;
}

}  // namespace netfold::detail
