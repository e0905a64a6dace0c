#include <netfold/compression/pruning/detail/selection.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

namespace netfold::detail {
namespace {

/// Keeps a measure up to date while units go and come back.
class Ledger {
 public:
  Ledger(const ChannelMap& map, const Removed& removed, Measure measure)
      : map_(map),
        places_(map.units.size()),
        terms_at_(map.axes.size()),
        kept_(map.axes.size()),
        touched_(map.axes.size()) {
    if (measure == Measure::kMacs) {
      terms_ = map.terms;
    }
    for (const ChannelMap::Layer& layer : map.layers) {
      if (measure == Measure::kChannels && map.has_free(layer.axis)) {
        terms_.push_back({layer.node, std::ssize(map.axes[layer.axis]), {layer.axis}});
      }
    }
    for (size_t term = 0; term < terms_.size(); ++term) {
      for (const AxisIndex axis : terms_[term].axes) {
        terms_at_[axis].push_back(term);
      }
    }
    for (AxisIndex axis = 0; axis < std::ssize(map.axes); ++axis) {
      kept_[axis] = map.kept(axis, removed);
      for (const Unit unit : map.axes[axis]) {
        if (!terms_at_[axis].empty() && map.is_free(unit)) {
          places_[unit].push_back(axis);
        }
      }
    }
    for (const ChannelMap::Term& term : terms_) {
      total_ += term.macs;
      left_ += values_.emplace_back(value_of(term));
    }
  }

  double share() const {
    return total_ == 0 ? 0 : static_cast<double>(total_ - left_) / static_cast<double>(total_);
  }
  void remove(const std::vector<Unit>& units) { change(units, -1); }
  void restore(const std::vector<Unit>& units) { change(units, 1); }
  double share_without(const std::vector<Unit>& units) {
    remove(units);
    const double without = share();
    restore(units);
    return without;
  }

 private:
  int64_t value_of(const ChannelMap::Term& term) const {
    auto value = static_cast<double>(term.macs);
    for (const AxisIndex axis : term.axes) {
      value *= static_cast<double>(kept_[axis]) / static_cast<double>(map_.axes[axis].size());
    }
    return std::llround(value);
  }

  void change(const std::vector<Unit>& units, int64_t by) {
    std::vector<AxisIndex> axes;
    for (const Unit unit : units) {
      for (const AxisIndex axis : places_[unit]) {
        kept_[axis] += by;
        axes.insert(axes.end(), touched_[axis] ? 0 : 1, axis);
        touched_[axis] = true;
      }
    }
    for (const AxisIndex axis : axes) {
      touched_[axis] = false;
      for (const size_t term : terms_at_[axis]) {
        left_ -= std::exchange(values_[term], value_of(terms_[term]));
        left_ += values_[term];
      }
    }
  }

  const ChannelMap& map_;
  std::vector<ChannelMap::Term> terms_;
  std::vector<int64_t> values_;
  /// For each unit, the axis of each of its channels.
  std::vector<std::vector<AxisIndex>> places_;
  std::vector<std::vector<size_t>> terms_at_;
  std::vector<int64_t> kept_;
  std::vector<bool> touched_;
  int64_t total_ = 0;
  int64_t left_ = 0;
};

/// The units that take a group from one allowed width to the next.
struct Move {
  std::vector<Unit> units;
  /// The share of the group that is gone halfway through it.
  double middle = 0;
  /// Moves are made in the order of this.
  double rank = 0;
};
using Moves = std::vector<Move>;

/// The best unit of each axis that could otherwise lose all its channels.
std::vector<bool> last_units(const ChannelMap& map, const std::vector<double>& scores,
                             const Removed& removed) {
  std::vector<const std::vector<Unit>*> axes;
  for (const std::vector<Unit>& axis : map.axes) {
    axes.push_back(&axis);
  }
  std::ranges::stable_sort(axes, {}, [](const auto* axis) { return axis->size(); });
  std::vector<bool> last(map.units.size());
  for (const std::vector<Unit>* axis : axes) {
    if (std::ranges::all_of(*axis, [&](Unit unit) { return map.is_free(unit) && !last[unit]; })) {
      last[std::ranges::max(*axis, {}, [&](Unit unit) {
        return std::tuple(!removed[unit], scores[unit], unit);
      })] = true;
    }
  }
  return last;
}

class MovePlanner {
 public:
  MovePlanner(const ChannelMap& map, const std::vector<double>& scores, const Removed& removed)
      : map_(map),
        scores_(scores),
        removed_(removed),
        last_(last_units(map, scores, removed)),
        channels_(map.units.size()) {}

  Moves plan(const Group& group) {
    const std::vector<std::vector<Unit>> shares = ranked_shares(group);
    const std::vector<bool> stops = allowed_stops(group, shares);
    Moves moves;
    Move move;
    size_t begin = 0;
    for (size_t share = 0; share < shares.size(); ++share) {
      std::ranges::copy_if(shares[share], std::back_inserter(move.units),
                           [&](Unit unit) { return !removed_[unit]; });
      if (stops[share]) {
        move.middle = static_cast<double>(std::exchange(begin, share + 1) + share + 1) /
                      static_cast<double>(2 * group.shares);
        if (!move.units.empty()) {
          moves.push_back(std::exchange(move, {}));
        }
      }
    }
    return moves;
  }

 private:
  /// Those that can go, least important first.
  std::vector<std::vector<Unit>> ranked_shares(const Group& group) const {
    std::vector<std::vector<Unit>> shares(group.shares - 1);
    for (std::vector<Unit> cell : group.cells) {
      std::ranges::sort(cell, {}, [&](Unit unit) {
        return std::tuple(static_cast<bool>(last_[unit]), !removed_[unit], scores_[unit], unit);
      });
      const size_t each = cell.size() / group.shares;
      const size_t spare = std::ranges::count_if(cell, [&](Unit unit) { return !last_[unit]; });
      shares.resize(std::min(shares.size(), spare / each));
      for (size_t i = 0; i < shares.size() * each; ++i) {
        shares[i / each].push_back(cell[i]);
      }
    }
    return shares;
  }

  /// True for the shares after which the group's widest layer has a width that runs fast.
  std::vector<bool> allowed_stops(const Group& group,
                                  const std::vector<std::vector<Unit>>& shares) {
    const auto axis_of = [&](size_t layer) -> const std::vector<Unit>& {
      return map_.axes[map_.layers[layer].axis];
    };
    const std::vector<Unit>& widest = axis_of(
        std::ranges::max(group.layers, {}, [&](size_t each) { return axis_of(each).size(); }));
    for (const Unit unit : widest) {
      if (unit != kNoUnit) {
        ++channels_[unit];
      }
    }
    std::vector<bool> stops;
    auto width = std::ssize(widest);
    for (const std::vector<Unit>& share : shares) {
      for (const Unit unit : share) {
        width -= channels_[unit];
      }
      stops.push_back(width % kChannelMultiple == 0);
    }
    if (std::ssize(widest) < kRoundedWidth || !std::ranges::contains(stops, true)) {
      stops.assign(stops.size(), true);
    }
    return stops;
  }

  const ChannelMap& map_;
  const std::vector<double>& scores_;
  const Removed& removed_;
  std::vector<bool> last_;
  /// How many channels each unit has in the widest layer of its group.
  std::vector<int64_t> channels_;
};

void rank_moves(Moves& moves, const Group& group, const std::vector<double>& scores, Ledger& ledger,
                Ranking ranking) {
  const auto sum = [&](const std::vector<Unit>& units) {
    return std::accumulate(units.begin(), units.end(), 0.0,
                           [&](double total, Unit unit) { return total + scores[unit]; });
  };
  double total = 0;
  double count = 0;
  for (const std::vector<Unit>& cell : group.cells) {
    total += sum(cell);
    count += static_cast<double>(cell.size());
  }
  double highest = 0;
  for (Move& move : moves) {
    double rank = move.middle;
    if (ranking == Ranking::kRelative && total > 0) {
      rank = sum(move.units) / static_cast<double>(move.units.size()) / (total / count);
    } else if (ranking == Ranking::kPerSaving) {
      const double saving = ledger.share_without(move.units) - ledger.share();
      rank = saving > 0 ? sum(move.units) / saving : std::numeric_limits<double>::infinity();
    }
    move.rank = highest = std::max(highest, rank);
  }
}

/// Makes moves in order until the level is reached, and returns how many of each group's.
class Budget {
 public:
  Budget(const std::vector<Moves>& moves, Ledger& ledger, double level)
      : moves_(moves), ledger_(ledger), level_(level - kRounding), made_(moves.size()) {}

  std::vector<size_t> spend() {
    std::vector<std::pair<double, size_t>> order;
    for (size_t group = 0; group < moves_.size(); ++group) {
      for (const Move& move : moves_[group]) {
        order.emplace_back(move.rank, group);
      }
    }
    std::ranges::sort(order);
    for (size_t i = 0; i < order.size() && ledger_.share() < level_; ++i) {
      const size_t group = order[i].second;
      if (ledger_.share_without(next(group).units) > level_ + kCloseEnough) {
        return finish_closely();
      }
      make(group);
    }
    return made_;
  }

 private:
  static constexpr double kRounding = 1e-9;
  static constexpr double kCloseEnough = 0.005;
  /// Moves that may be made out of turn to come closer to the level, in all and in one group.
  static constexpr int kExtraMoves = 32;
  static constexpr size_t kExtraInGroup = 2;

  const Move& next(size_t group) const { return moves_[group][made_[group]]; }
  void make(size_t group) {
    ledger_.remove(next(group).units);
    ++made_[group];
  }

  /// The move whose turn it is would go well past the level, so smaller ones are tried.
  std::vector<size_t> finish_closely() {
    const std::vector<size_t> start = made_;
    std::vector<size_t> best;
    double least = 2;
    for (int extra = 0; extra <= kExtraMoves && least > level_ + kCloseEnough; ++extra) {
      std::optional<size_t> filler;
      for (size_t group = 0; group < moves_.size(); ++group) {
        if (made_[group] == moves_[group].size()) {
          continue;
        }
        const double share = ledger_.share_without(next(group).units);
        if (share >= level_ && share < least) {
          least = share;
          best = made_;
          ++best[group];
        } else if (share < level_ && share > ledger_.share() &&
                   made_[group] < start[group] + kExtraInGroup &&
                   (!filler || next(group).rank < next(*filler).rank)) {
          filler = group;
        }
      }
      if (!filler) {
        break;
      }
      make(*filler);
    }
    return best;
  }

  const std::vector<Moves>& moves_;
  Ledger& ledger_;
  double level_;
  std::vector<size_t> made_;
};

}  // namespace

Removed select_units(const ChannelMap& map, const std::vector<Group>& groups,
                     const std::vector<double>& scores, const Removed& removed,
                     const SelectionOptions& options) {
  Ledger ledger(map, removed, options.measure);
  MovePlanner planner(map, scores, removed);
  std::vector<Moves> moves;
  std::vector<size_t> made;
  for (const Group& group : groups) {
    rank_moves(moves.emplace_back(planner.plan(group)), group, scores, ledger, options.ranking);
    made.push_back(std::ranges::count_if(
        moves.back(), [&](const Move& move) { return move.middle <= options.level; }));
  }
  if (options.measure == Measure::kMacs || options.ranking != Ranking::kWithinGroups) {
    made = Budget(moves, ledger, options.level).spend();
  }
  Removed chosen = removed;
  for (size_t group = 0; group < groups.size(); ++group) {
    for (size_t move = 0; move < made[group]; ++move) {
      for (const Unit unit : moves[group][move].units) {
        chosen[unit] = true;
      }
    }
  }
  return chosen;
}

double removed_share(const ChannelMap& map, const Removed& removed, Measure measure) {
  return Ledger(map, removed, measure).share();
}

}  // namespace netfold::detail
