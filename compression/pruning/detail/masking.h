#pragma once

#include <netfold/compression/pruning/detail/channel_mask.h>
#include <netfold/runtime/network.h>

namespace netfold::detail {

/// The hooks of one `filter_pruning`. They alone hold which units are removed, so that loading a
/// state brings that back.
class Masking {
 public:
  /// Registers hooks that remove nothing yet.
  Masking(const ChannelMap& map, Network& draft);
  Masking(const Restored& saved, const Network& net);
  Fields saved() const;

  Removed removed(const ChannelMap& map) const { return masked_units(map, masks_); }
  void remove(const ChannelMap& map, const Removed& removed) const;

 private:
  /// The share of the node's weights that the masks leave.
  double density_at(const Node& node) const;
  bool hides_work(const ChannelMap& map, const ChannelMap::Term& term) const;
  std::shared_ptr<ChannelMask> mask_at(const Port& port) const;

  Graph graph_;
  /// By WeightId.
  std::vector<std::string> weight_names_;
  ChannelMasks masks_;
  /// Null if the masks' densities tell all.
  std::shared_ptr<WorkShares> shares_;
};

}  // namespace netfold::detail
