#pragma once

#include <netfold/runtime/network.h>

namespace netfold::detail {

/// Measures how far forks of a network move its outputs on a few samples.
class OutputNoise {
 public:
  /// Keeps copies of the first `samples` of `data`, and what `net` gives for them.
  OutputNoise(const Network& net, const Data& data, int64_t samples);

  /// The squared error of each floating-point output as a share of its sum of squares, averaged
  /// over the outputs. An output whose shape or path has changed counts as 1.
  double of(const Network& fork) const;

 private:
  std::vector<Example> examples_;
  std::vector<std::map<NodeId, at::Tensor>> expected_;
};

}  // namespace netfold::detail
