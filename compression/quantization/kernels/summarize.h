#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <vector>

namespace netfold {

/// Statistics of a tensor's finite values, with one entry per channel, or one for the whole tensor.
/// A channel without finite values has a min of +infinity, a max of -infinity and sums of 0.
struct Summary {
  std::vector<float> min;
  std::vector<float> max;
  std::vector<double> sum;
  std::vector<double> sum_of_squares;
  /// Elements in each channel, finite or not.
  int64_t count = 0;
  /// Whether the tensor is free of infinities and NaN.
  bool finite = true;
};

/// Summarizes each slice of `x` along `axis` (negative counts from the end), or else all of `x`.
/// float32, bfloat16 and float16 on the CPU take one fused pass, which gives the same bits on any
/// number of threads.
Summary summarize(const at::Tensor& x, std::optional<int64_t> axis = std::nullopt);

}  // namespace netfold
