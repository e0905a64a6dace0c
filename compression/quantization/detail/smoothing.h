#pragma once

#include <netfold/compression/quantization/detail/placement.h>

// SmoothQuant (Xiao and others, 2023) divides each input channel of a linear layer by a factor
// before it is rounded, and multiplies the weights that it meets by the same.
namespace netfold::detail {

/// A linear layer that reads the activation.
struct Reader {
  at::Tensor weight;
  QuantizerSpec spec;
  /// As in Layer.
  int64_t weight_axis = 1;
};

/// A factor for each channel of the activation, all 1 where smoothing would gain too little.
/// With `alpha` they are the paper's. Otherwise they are those among several candidates that leave
/// the least noise in the readers' outputs, counting what they would clip on samples that they were
/// not fitted to.
std::vector<float> smoothing_factors(const RangeEstimator& seen, const QuantizerSpec& spec,
                                     std::span<const Reader> readers, std::optional<double> alpha);

/// The Grid::smoothing of the reader's weight that goes with those factors.
at::Tensor weight_smoothing(std::span<const float> factors, const Reader& reader);

}  // namespace netfold::detail
