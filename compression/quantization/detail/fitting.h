#pragma once

#include <netfold/compression/quantization/detail/placement.h>

namespace netfold::detail {

/// A quantizer, and how well it suits the values that it was made for.
struct Fitted {
  std::shared_ptr<Quantizer> quantizer;
  /// The sums of the squares of those values, and of their errors.
  double signal = 0;
  double noise = 0;
  /// For a single weight: the weight less its rounded form.
  at::Tensor error = {};
};

/// The ratio of two sums of squares; infinite without noise.
double decibels(double signal, double noise);

/// `smoothing` is as in Grid::smoothing.
Fitted fit_weights(std::span<const at::Tensor> weights, const QuantizerSpec& spec,
                   const RangeOptions& options, const at::Tensor& smoothing = {});

/// `factors` is empty, or has the smoothing factor of each of the estimator's channels.
Fitted fit_activation(const RangeEstimator& seen, const QuantizerSpec& spec, at::Device device,
                      std::span<const float> factors = {});

/// The one range that covers those of all channels, once each is divided by its factor.
Range hull(const Range& channels, std::span<const float> factors);

}  // namespace netfold::detail
