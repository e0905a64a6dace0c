#pragma once

#include <ATen/core/Tensor.h>
#include <netfold/compression/quantization/kernels/fake_quantize.h>

#include <cstdint>
#include <optional>

namespace netfold::detail {

/// `axis` counted from the front. Throws in the name of `function` unless `x` has that dimension.
int64_t checked_axis(const char* function, const at::Tensor& x, int64_t axis);

/// Checks the arguments of `fake_quantize`. Returns the axis along which the scale or the zero
/// point varies, counted from the front, or nothing if each has one element.
std::optional<int64_t> check_quantizer(const at::Tensor& x, const at::Tensor& scale,
                                       const at::Tensor& zero_point, const Grid& grid);

/// LSQ's factor on the gradients of the scale and the zero point.
double gradient_factor(const at::Tensor& x, std::optional<int64_t> axis, const Grid& grid);

/// Whether the fused kernels may read `tensor` on `device`: it is plain memory there, of a type
/// that they know, with no subclass or transform that needs to see operators.
bool is_fusable(const at::Tensor& tensor, at::Device device = at::kCPU);

/// Whether a dispatch mode or TorchScript's tracer is watching this thread's operators, and so
/// would miss a fused kernel.
bool operators_are_watched();

}  // namespace netfold::detail
