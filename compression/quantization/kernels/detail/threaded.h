#pragma once

#include <ATen/core/Tensor.h>
#include <netfold/compression/quantization/kernels/detail/launch.h>
#include <netfold/compression/quantization/kernels/fake_quantize.h>

// The fused passes on a device that has a Launcher. Their arguments are as fused.h says, except
// that one scale may come with smoothing factors for the last dimension of a contiguous tensor.
namespace netfold::detail {

at::Tensor quantize_on_threads(Launcher launch, const at::Tensor& x, const at::Tensor& scale,
                               const at::Tensor& zero_point, const Grid& grid);

/// Writes the gradient of `x` into `x_grad`, if that is defined. Returns those of the scale and the
/// zero point as the rows of a matrix. No atomic adds them up, so every run gives the same bits.
at::Tensor differentiate_on_threads(Launcher launch, const at::Tensor& x, const at::Tensor& scale,
                                    const at::Tensor& zero_point, const Grid& grid,
                                    const at::Tensor& grad, const at::Tensor& x_grad);

}  // namespace netfold::detail
