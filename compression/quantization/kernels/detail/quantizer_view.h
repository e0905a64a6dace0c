#pragma once

namespace netfold::detail {

/// A quantizer as the fused kernels read it.
struct QuantizerView {
  /// One per channel.
  const float* scale;
  /// One per channel, or null for 0.
  const float* zero_point;
  float low;
  float high;
  float smallest_scale;
  float unit;
  /// Null, or for a matrix, one factor of the step for each element of a channel.
  const float* smoothing;
};

}  // namespace netfold::detail
