#include <netfold/compression/quantization/kernels/detail/arguments.h>
#include <netfold/compression/quantization/kernels/detail/fused.h>
#include <netfold/compression/quantization/kernels/fake_quantize.h>
#include <torch/csrc/autograd/functions/utils.h>

namespace netfold {
namespace {

using Borrowed = c10::MaybeOwned<at::Tensor>;

// Asking for the tangent takes a lock, so first rule out the tensors that cannot have one.
bool has_tangent(const at::Tensor& tensor) {
  const auto* meta = torch::autograd::impl::get_autograd_meta(tensor);
  return meta && (meta->fw_grad_ || meta->is_view_) && tensor._fw_grad(/*level=*/0).defined();
}

// Forward-mode gradients exist only in the composite.
bool suits_kernel(const at::Tensor& tensor) {
  return detail::is_fusable(tensor) && !has_tangent(tensor);
}

Borrowed as_dense(const at::Tensor& x) {
  return x.is_non_overlapping_and_dense() ? Borrowed::borrowed(x) : Borrowed::owned(x.clone());
}

Borrowed as_floats(const at::Tensor& parameter, int64_t channels) {
  if (!parameter.defined() || (parameter.scalar_type() == at::kFloat &&
                               parameter.numel() == channels && parameter.is_contiguous())) {
    return Borrowed::borrowed(parameter);
  }
  return Borrowed::owned(parameter.to(at::kFloat).flatten().expand({channels}).contiguous());
}

at::Tensor run_fused(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& zero_point,
                     const Grid& grid) {
  at::Tensor result = detail::allocate_like(x);
  const detail::QuantizerView quantizer = detail::view_quantizer(scale, zero_point, grid);
  const void* const input = x.const_data_ptr();
  void* const output = result.mutable_data_ptr();
  detail::Tiling(x, grid.axis).for_each([&](const detail::Tile& tile) {
    detail::quantize_tile(tile, input, quantizer, output);
  });
  if (torch::autograd::compute_requires_grad(x, scale, zero_point)) {
    detail::attach_backward(result, x, scale, zero_point, grid);
  }
  return result;
}

}  // namespace

at::Tensor fake_quantize(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& zero_point,
                         const Grid& grid) {
  const std::optional<int64_t> axis = detail::check_quantizer(x, scale, zero_point, grid);
  if (!suits_kernel(x) || !suits_kernel(scale) ||
      (zero_point.defined() && !suits_kernel(zero_point)) || x.numel() == 0 ||
      detail::operators_are_watched()) {
    return fake_quantize_reference(x, scale, zero_point, grid);
  }
  const int64_t channels = axis ? x.size(*axis) : 1;
  return run_fused(*as_dense(x), *as_floats(scale, channels), *as_floats(zero_point, channels),
                   {grid.low, grid.high, axis, grid.unit});
}

}  // namespace netfold
