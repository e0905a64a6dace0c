#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <limits>
#include <optional>

namespace netfold {

/// The integers that a quantizer rounds to.
struct Grid {
  int32_t low = -128;
  int32_t high = 127;
  /// The dimension whose slices each have a scale; negative counts from the end. Unset: per tensor.
  std::optional<int64_t> axis = std::nullopt;
  /// The step is `scale` times this power of two, and the scale's gradient is the step's divided by
  /// it. SGD then moves the step as LSQ does whatever the unit, while Adam, which moves every
  /// parameter by about its learning rate, can be given one that is as large as the weights.
  float unit = 1;
  /// Undefined, or positive constants of the shape [n, 1, ...], aligned with the tensor's last
  /// dimensions, by which each element's step is multiplied. That is the same as dividing by them
  /// before rounding and multiplying afterwards.
  at::Tensor smoothing = {};
};

/// The scale in use is max(|scale|, kSmallestScale), so that training cannot make it invalid.
inline constexpr float kSmallestScale = std::numeric_limits<float>::min();

/// Quantizes and dequantizes as ONNX does:
///
///     (clamp(round_half_even(x / scale) + zero_point, low, high) - zero_point) * scale
///
/// `scale` and `zero_point` each hold one element, or one per channel of `grid.axis`. The zero
/// point is rounded and clamped into the grid; an undefined one is 0. NaN stays NaN. The result has
/// the dtype of `x`, and its strides if it is dense.
///
/// The gradient passes straight through to `x` inside the range. The scale and the zero point learn
/// as in LSQ, with the factor 1 / sqrt(elements per channel * high). The backward pass reads `x`,
/// which therefore must not be overwritten before it, and gives the same bits on any number of
/// threads.
///
/// float32, bfloat16 and float16 take one fused pass, computed in float32, on the CPU and, if
/// `has_fused_cuda_kernels`, on CUDA. Everything else goes to `fake_quantize_reference`.
at::Tensor fake_quantize(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& zero_point,
                         const Grid& grid);

/// The same values and gradients from ATen operators, for any device and floating-point type.
at::Tensor fake_quantize_reference(const at::Tensor& x, const at::Tensor& scale,
                                   const at::Tensor& zero_point, const Grid& grid);

}  // namespace netfold
