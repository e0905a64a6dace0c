#include <ATen/TensorOperators.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/where.h>
#include <ATen/ops/zeros.h>
#include <netfold/compression/quantization/kernels/detail/arguments.h>
#include <netfold/compression/quantization/kernels/fake_quantize.h>

#include <vector>

namespace netfold {
namespace {

// Zero in value, with the gradient of `tensor`.
at::Tensor change_in(const at::Tensor& tensor) { return tensor - tensor.detach(); }

}  // namespace

at::Tensor fake_quantize_reference(const at::Tensor& x, const at::Tensor& scale,
                                   const at::Tensor& zero_point, const Grid& grid) {
  const std::optional<int64_t> axis = detail::check_quantizer(x, scale, zero_point, grid);
  // Without Python, LibTorch has no meta kernel for `where`.
  if (x.is_meta()) return x.clone();
  const at::ScalarType type = x.scalar_type() == at::kDouble ? at::kDouble : at::kFloat;
  const auto along_axis = [&](const at::Tensor& parameter) {
    std::vector<int64_t> shape(x.dim(), 1);
    if (axis) shape[*axis] = parameter.numel();
    return parameter.to(x.device(), type).reshape(shape);
  };
  const at::Tensor input = x.to(type);
  const at::Tensor given_scale = along_axis(scale);
  const at::Tensor given_zero =
      zero_point.defined() ? along_axis(zero_point) : at::zeros({}, input.options());

  // Unlike abs, this has a slope at 0, so that a scale of 0 can recover.
  const at::Tensor magnitude = at::where(given_scale < 0, -given_scale, given_scale);
  const auto smoothed = [&](const at::Tensor& tensor) {
    return grid.smoothing.defined() ? tensor * grid.smoothing.to(x.device(), type) : tensor;
  };
  const at::Tensor step = smoothed((magnitude.detach() * grid.unit).clamp_min(kSmallestScale));
  const at::Tensor zero = given_zero.detach().round().clamp(grid.low, grid.high);
  const at::Tensor ratio = input.detach() / step;
  const at::Tensor rounded = ratio.round() + zero;
  const at::Tensor level = rounded.clamp(grid.low, grid.high);
  const at::Tensor inside = level == rounded;

  // Each gradient is attached as slope * change: differentiating the division itself would overflow
  // on small scales and turn infinite inputs into NaN.
  const double factor = detail::gradient_factor(x, axis, grid);
  const at::Tensor result = (level - zero) * step + at::where(inside, change_in(input), 0) +
                            (level - zero - at::where(inside, ratio, 0)) *
                                smoothed(factor / grid.unit * change_in(magnitude)) -
                            at::where(inside, 0, step) * (factor * change_in(given_zero));
  if (result.strides() == x.strides()) return result.to(x.scalar_type());
  return at::empty_like(x).copy_(result);
}

}  // namespace netfold
