#pragma once

#include <netfold/compression/distributed/detail/shard.h>
#include <netfold/compression/pruning/detail/channel_map.h>
#include <netfold/runtime/network.h>

namespace netfold::detail {

enum class Importance : uint8_t { kL1, kL2, kGeometricMedian, kTaylor };

/// One for each unit. Those of least score go first.
using Scores = std::vector<double>;

/// From the weights alone, so not for kTaylor. The measure of the filters that make a unit, times
/// that of the weights that read it, each relative to its layer's mean.
Scores filter_scores(const ChannelMap& map, const ModuleTree& tree, Importance importance);

/// The square of the first-order change that removing each unit makes, summed over samples. It is
/// the change in the model's loss if it returns one, and otherwise in its outputs.
Scores taylor_scores(const ChannelMap& map, const Network& net, const Shard& shard);

/// Sums the same over training steps, for the loss whose gradients the weights hold. The sums stay
/// on the weights' device, so a step does not wait for it.
class GradientScores {
 public:
  /// Goes on from what `scores` gave.
  explicit GradientScores(const Scores& earlier = {});

  /// Passes over gradients that are not all finite.
  void add(const ChannelMap& map, const ModuleTree& tree);
  /// Empty until there has been a gradient.
  Scores scores() const;

 private:
  const at::Tensor& slots_of(const ChannelMap& map, AxisIndex axis, at::Device device);

  at::Tensor sums_;
  /// For an axis, each channel's unit plus one, and 0 if it has none.
  std::map<AxisIndex, at::Tensor> slots_;
};

}  // namespace netfold::detail
