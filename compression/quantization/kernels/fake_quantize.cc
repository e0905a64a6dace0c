#include <netfold/compression/quantization/kernels/detail/arguments.h>
#include <netfold/compression/quantization/kernels/detail/fused.h>
#include <netfold/compression/quantization/kernels/detail/recycling.h>
#include <netfold/compression/quantization/kernels/detail/simd.h>
#include <netfold/compression/quantization/kernels/detail/threaded.h>
#include <netfold/compression/quantization/kernels/fake_quantize.h>
#include <torch/csrc/autograd/functions/utils.h>

#include <cmath>

namespace netfold {
namespace {

using Borrowed = c10::MaybeOwned<at::Tensor>;

// Asking for the tangent takes a lock, so first rule out the tensors that cannot have one.
bool has_tangent(const at::Tensor& tensor) {
  const auto* meta = torch::autograd::impl::get_autograd_meta(tensor);
  return meta && (meta->fw_grad_ || meta->is_view_) && tensor._fw_grad(/*level=*/0).defined();
}

// Forward-mode gradients exist only in the composite.
bool suits_kernel(const at::Tensor& tensor, at::Device device) {
  return detail::is_fusable(tensor, device) && !has_tangent(tensor);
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

at::Tensor quantize_on_tiles(const at::Tensor& x, const at::Tensor& scale,
                             const at::Tensor& zero_point, const Grid& grid) {
  at::Tensor result = detail::allocate_recycled(x);
  const detail::QuantizerView quantizer = detail::view_quantizer(scale, zero_point, grid);
  const void* const input = x.const_data_ptr();
  void* const output = result.mutable_data_ptr();
  detail::Tiling(x, grid.axis).for_each([&](const detail::Tile& tile) {
    detail::quantize_tile(tile, input, quantizer, output);
  });
  return result;
}

at::Tensor run_fused(detail::Launcher launch, const at::Tensor& x, const at::Tensor& scale,
                     const at::Tensor& zero_point, const Grid& grid) {
  at::Tensor result = launch ? detail::quantize_on_threads(launch, x, scale, zero_point, grid)
                             : quantize_on_tiles(x, scale, zero_point, grid);
  if (torch::autograd::compute_requires_grad(x, scale, zero_point)) {
    detail::attach_backward(result, x, scale, zero_point, grid);
  }
  return result;
}

// One scale and smoothing factors amount to a scale for each channel.
at::Tensor smooth_as_channels(const at::Tensor& x, const at::Tensor& scale,
                              const at::Tensor& zero_point, const Grid& grid) {
  // LSQ's factor must go by the elements of the whole tensor, and not by those of a channel.
  const double damping = 1 / std::sqrt(static_cast<double>(grid.smoothing.numel()));
  const auto damped = [&](const at::Tensor& parameter) {
    if (!torch::autograd::compute_requires_grad(parameter)) return parameter;
    const at::Tensor value = parameter.detach();
    return value.add(parameter.sub(value), damping);
  };
  return fake_quantize(x, grid.smoothing.mul(damped(scale)), damped(zero_point),
                       {grid.low, grid.high, -grid.smoothing.dim(), grid.unit});
}

bool is_plain_floats(const at::Tensor& tensor, at::Device device) {
  return detail::is_fusable(tensor, device) && tensor.scalar_type() == at::kFloat &&
         tensor.is_contiguous();
}

bool smooths_other_axis_of_matrix(const at::Tensor& x, const at::Tensor& smoothing, int64_t axis) {
  return x.dim() == 2 && smoothing.dim() == axis + 1 && is_plain_floats(smoothing, x.device());
}

bool smooths_rows(const at::Tensor& x, const at::Tensor& smoothing) {
  return smoothing.dim() == 1 && smoothing.numel() > 1 && x.is_contiguous() &&
         is_plain_floats(smoothing, x.device());
}

}  // namespace

at::Tensor fake_quantize(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& zero_point,
                         const Grid& grid) {
  const std::optional<int64_t> axis = detail::check_quantizer(x, scale, zero_point, grid);
  const bool smooths = grid.smoothing.defined();
  const at::Device device = x.device();
  const detail::Launcher launch = detail::launcher_for(device.type());
  // Threads apply the factors themselves, which saves a dozen launches.
  if (smooths && !axis && !(launch && smooths_rows(x, grid.smoothing))) {
    return smooth_as_channels(x, scale, zero_point, grid);
  }
  if ((!launch && !device.is_cpu()) ||
      (smooths && axis && !smooths_other_axis_of_matrix(x, grid.smoothing, *axis)) ||
      !suits_kernel(x, device) || !suits_kernel(scale, device) ||
      (zero_point.defined() && !suits_kernel(zero_point, device)) || x.numel() == 0 ||
      detail::operators_are_watched()) {
    return fake_quantize_reference(x, scale, zero_point, grid);
  }
  const int64_t channels = axis ? x.size(*axis) : 1;
  return run_fused(launch, *as_dense(x), *as_floats(scale, channels),
                   *as_floats(zero_point, channels),
                   {grid.low, grid.high, axis, grid.unit, grid.smoothing});
}

}  // namespace netfold
