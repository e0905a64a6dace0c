#pragma once

#include <netfold/compression/pruning/detail/channel_map.h>

namespace netfold::detail {

/// Units that are ranked against each other, because one layer makes them or one operator needs
/// them in balance.
struct Group {
  /// Positions in ChannelMap::layers.
  std::vector<size_t> layers;
  /// The units, by what they weigh in the parts that must stay equal. Removing the same share of
  /// each cell keeps every balance.
  std::vector<std::vector<Unit>> cells;
  /// Into how many such shares it divides.
  int64_t shares = 0;
};

/// Groups the free units, after keeping whole those with which no balance can be kept.
std::vector<Group> form_groups(ChannelMap& map);

/// The same groups for `chosen` units alone, each with one cell and without regard to their number.
std::vector<Group> connect(const ChannelMap& map, const std::vector<bool>& chosen);

}  // namespace netfold::detail
