#pragma once

#include <netfold/compression/pruning/detail/groups.h>

namespace netfold::detail {

/// Layers of this many channels or more keep a multiple of kChannelMultiple.
inline constexpr int64_t kRoundedWidth = 32;
inline constexpr int64_t kChannelMultiple = 8;

enum class Measure : uint8_t {
  kChannels,  ///< Of the layers that can be pruned.
  kMacs,      ///< Of the whole model.
};

enum class Ranking : uint8_t {
  kWithinGroups,  ///< Every group loses about the same share.
  kRelative,      ///< Across groups, by each score over its group's mean.
  kPerSaving,     ///< Across groups, by score over what the removal saves.
};

struct SelectionOptions {
  /// The share to remove.
  double level = 0;
  Measure measure = Measure::kChannels;
  Ranking ranking = Ranking::kWithinGroups;
};

/// Adds the units of least score to those that are `removed` already. No axis loses all its
/// channels. A level that is out of reach removes all that can go.
Removed select_units(const ChannelMap& map, const std::vector<Group>& groups,
                     const std::vector<double>& scores, const Removed& removed,
                     const SelectionOptions& options);

double removed_share(const ChannelMap& map, const Removed& removed, Measure measure);

}  // namespace netfold::detail
