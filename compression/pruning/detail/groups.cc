#include <absl/container/flat_hash_map.h>
#include <netfold/compression/pruning/detail/disjoint_sets.h>
#include <netfold/compression/pruning/detail/groups.h>
#include <netfold/graph/detail/hash.h>

#include <algorithm>

namespace netfold::detail {
namespace {

std::vector<bool> free_units(const ChannelMap& map) {
  std::vector<bool> free(map.units.size());
  for (Unit unit = 0; unit < std::ssize(free); ++unit) {
    free[unit] = map.is_free(unit);
  }
  return free;
}

std::string unbalanced(const ChannelMap::Balance& balance) {
  return balance.address + " needs parts of equal size, and they cannot lose the same share";
}

/// How the free units lie in the parts of each balance.
struct Weighing {
  explicit Weighing(const ChannelMap& map) : signatures(map.units.size()), sets(map.units.size()) {
    for (size_t index = 0; index < map.balances.size(); ++index) {
      weigh(map, index);
    }
  }

  /// The same for units that tip every balance alike; 0 for one that tips none.
  std::vector<uint64_t> signatures;
  /// Joins the units that tip the same balance.
  DisjointSets sets;
  /// A unit of each balance that has one which tips it.
  std::vector<std::pair<Unit, size_t>> members;
  /// Those of `members` whose balance has more free channels in one part than in another.
  std::vector<std::pair<Unit, size_t>> uneven;

 private:
  void weigh(const ChannelMap& map, size_t index) {
    const ChannelMap::Balance& balance = map.balances[index];
    const std::vector<Unit>& units = map.axes[balance.axis];
    const size_t each = units.size() / balance.parts;
    uint64_t one_in_each = 0;
    for (int64_t part = 0; part < balance.parts; ++part) {
      one_in_each += mix(index, part);
    }
    std::vector<int64_t> free(balance.parts);
    std::map<Unit, std::pair<int64_t, uint64_t>> weights;
    for (size_t i = 0; i < units.size(); ++i) {
      if (map.is_free(units[i])) {
        ++free[i / each];
        ++weights[units[i]].first;
        weights[units[i]].second += mix(index, i / each);
      }
    }
    Unit first = kNoUnit;
    for (const auto& [unit, weight] : weights) {
      if (weight.second != one_in_each * (weight.first / balance.parts)) {
        signatures[unit] += weight.second;
        first = first == kNoUnit ? unit : first;
        sets.join(first, unit);
      }
    }
    if (first != kNoUnit) {
      members.emplace_back(first, index);
      if (std::ranges::min(free) != std::ranges::max(free)) {
        uneven.emplace_back(first, index);
      }
    }
  }
};

/// Keeps whole every unit that is joined to one of `causes`, each of which names its balance.
void keep_joined_whole(ChannelMap& map, Weighing& weighing,
                       const std::vector<std::pair<Unit, size_t>>& causes) {
  std::map<Unit, std::pair<size_t, std::vector<Unit>>> joined;
  for (const auto& [unit, balance] : causes) {
    joined.try_emplace(weighing.sets.find(unit), balance, std::vector<Unit>());
  }
  for (Unit unit = 0; !joined.empty() && unit < std::ssize(map.units); ++unit) {
    if (const auto found = joined.find(weighing.sets.find(unit)); found != joined.end()) {
      found->second.second.push_back(unit);
    }
  }
  for (const auto& [root, entry] : joined) {
    map.keep_whole(entry.second, unbalanced(map.balances[entry.first]));
  }
}

std::vector<Group> divide(const ChannelMap& map, const Weighing& weighing) {
  std::vector<Group> groups = connect(map, free_units(map));
  for (Group& group : groups) {
    std::map<uint64_t, std::vector<Unit>> cells;
    for (const Unit unit : group.cells[0]) {
      cells[weighing.signatures[unit]].push_back(unit);
    }
    group.cells.clear();
    for (auto& [signature, cell] : cells) {
      group.shares = std::gcd(group.shares, std::ssize(cell));
      group.cells.push_back(std::move(cell));
    }
  }
  return groups;
}

}  // namespace

std::vector<Group> connect(const ChannelMap& map, const std::vector<bool>& chosen) {
  DisjointSets sets(map.units.size());
  const auto join = [&](AxisIndex axis) {
    Unit first = kNoUnit;
    for (const Unit unit : map.axes[axis]) {
      if (unit != kNoUnit && chosen[unit]) {
        first = sets.join(first == kNoUnit ? unit : first, unit);
      }
    }
    return first;
  };
  std::vector<Unit> members;
  for (const ChannelMap::Layer& layer : map.layers) {
    members.push_back(join(layer.axis));
  }
  for (const ChannelMap::Balance& balance : map.balances) {
    join(balance.axis);
  }
  std::vector<Group> groups;
  absl::flat_hash_map<Unit, size_t> positions;
  for (size_t layer = 0; layer < members.size(); ++layer) {
    if (members[layer] != kNoUnit) {
      const auto [position, first] = positions.emplace(sets.find(members[layer]), groups.size());
      groups.resize(groups.size() + (first ? 1 : 0), {.cells = {{}}});
      groups[position->second].layers.push_back(layer);
    }
  }
  for (Unit unit = 0; unit < std::ssize(chosen); ++unit) {
    if (chosen[unit]) {
      groups[positions.at(sets.find(unit))].cells[0].push_back(unit);
    }
  }
  return groups;
}

std::vector<Group> form_groups(ChannelMap& map) {
  Weighing weighing(map);
  keep_joined_whole(map, weighing, weighing.uneven);
  std::vector<bool> indivisible(map.units.size());
  for (const Group& group : divide(map, weighing)) {
    for (const std::vector<Unit>& cell : group.cells) {
      for (const Unit unit : cell) {
        indivisible[unit] = group.shares == 1;
      }
    }
  }
  std::erase_if(weighing.members, [&](const auto& member) { return !indivisible[member.first]; });
  keep_joined_whole(map, weighing, weighing.members);
  std::vector<Group> groups = divide(map, weighing);
  std::erase_if(groups, [&](const Group& group) {
    for (const std::vector<Unit>& cell :
         group.shares == 1 ? group.cells : decltype(group.cells)()) {
      map.keep_whole(cell, "they can only go all at once");
    }
    return group.shares == 1;
  });
  return groups;
}

}  // namespace netfold::detail
