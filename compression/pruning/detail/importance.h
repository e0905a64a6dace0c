#pragma once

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
Scores taylor_scores(const ChannelMap& map, const Network& net, const Data& data);

/// Adds the same for the loss whose gradients the weights hold. Returns false if they hold none,
/// or none that are finite.
bool add_gradient_scores(const ChannelMap& map, const ModuleTree& tree, Scores& scores);

}  // namespace netfold::detail
