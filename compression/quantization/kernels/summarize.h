#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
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

  double mean(size_t channel) const { return sum[channel] / static_cast<double>(count); }
  double mean_square(size_t channel) const {
    return sum_of_squares[channel] / static_cast<double>(count);
  }
  double variance(size_t channel) const {
    return std::max(mean_square(channel) - mean(channel) * mean(channel), 0.0);
  }
};

/// Summarizes each slice of `x` along `axis` (negative counts from the end), or else all of `x`.
/// float32, bfloat16 and float16 on the CPU take one fused pass, which gives the same bits on any
/// number of threads.
Summary summarize(const at::Tensor& x, std::optional<int64_t> axis = std::nullopt);

/// All channels as one.
Summary collapsed(const Summary& summary);

/// Adds the values behind `from` to `to`: channel by channel if they have as many, and otherwise as
/// one channel. Either may be a default Summary, which stands for no values.
void fold_into(Summary& to, const Summary& from);

}  // namespace netfold
