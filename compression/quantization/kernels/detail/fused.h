#pragma once

#include <ATen/EmptyTensor.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_strided.h>
#include <netfold/compression/quantization/kernels/detail/quantizer_view.h>
#include <netfold/compression/quantization/kernels/fake_quantize.h>

// What the fused forward and backward passes share. Throughout, `x` is fusable, dense and not
// empty, the scale and the zero point are contiguous float32 with one element per channel, and the
// grid's axis is as `check_quantizer` returns it. Smoothing factors are contiguous float32 too, and
// lie along the other axis of a matrix.
namespace netfold::detail {

/// Reads through const pointers, which leave a copy-on-write mark in place.
inline QuantizerView view_quantizer(const at::Tensor& scale, const at::Tensor& zero_point,
                                    const Grid& grid) {
  return {scale.const_data_ptr<float>(),
          zero_point.defined() ? zero_point.const_data_ptr<float>() : nullptr,
          static_cast<float>(grid.low),
          static_cast<float>(grid.high),
          kSmallestScale,
          grid.unit,
          grid.smoothing.defined() ? grid.smoothing.const_data_ptr<float>() : nullptr};
}

/// Uninitialised memory with the type and layout of `dense`. The CPU's skips the dispatcher.
inline at::Tensor allocate_like(const at::Tensor& dense) {
  if (!dense.is_cpu()) return at::empty_strided(dense.sizes(), dense.strides(), dense.options());
  return at::detail::empty_strided_cpu(dense.sizes(), dense.strides(), dense.scalar_type());
}

/// Records in autograd that `result` is the fake quantization of the other arguments.
void attach_backward(const at::Tensor& result, const at::Tensor& x, const at::Tensor& scale,
                     const at::Tensor& zero_point, const Grid& grid);

}  // namespace netfold::detail
