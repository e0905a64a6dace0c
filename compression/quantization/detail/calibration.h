#pragma once

#include <netfold/compression/quantization/detail/observers.h>
#include <netfold/compression/quantization/detail/placement.h>

#include <set>

namespace netfold::detail {

/// What one pass over the data showed at the places of the quantizers.
struct Calibration {
  struct Activation {
    Placement placement;
    std::shared_ptr<ActivationObserver> seen;
  };
  struct Weight {
    Placement placement;
    std::shared_ptr<WeightObserver> seen;
  };

  /// Only those that a sample reached and that can be rounded.
  std::vector<Activation> activations;
  std::vector<Weight> weights;
  /// Why the others' nodes stay in float.
  std::map<NodeId, std::string> reasons;
  /// Calls of addmm that multiply their product or their bias by a factor.
  std::set<NodeId> with_factors;
};

/// Places observers and runs the data through them, recording in `net` the new paths that it meets.
/// Every rank gets what all have seen. Throws an Error for data that is missing, empty or not
/// finite.
Calibration calibrate(Network& net, const QuantizationSettings& settings, const Shard& shard);

}  // namespace netfold::detail
