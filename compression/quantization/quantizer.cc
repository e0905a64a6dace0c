#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/InferenceMode.h>
#include <netfold/compression/quantization/quantizer.h>

#include <cmath>

namespace netfold {
namespace {

Grid make_grid(const QuantizerSpec& spec, const Range& range) {
  const bool negative = std::ranges::any_of(range.min, [](float value) { return value < 0; });
  const int32_t half = 1 << (spec.bits - 1);
  const float unit = 1 / static_cast<float>(half);
  if (spec.is_signed.value_or(spec.symmetric && negative)) {
    return {spec.narrow ? 1 - half : -half, half - 1, spec.axis, unit};
  }
  return {0, 2 * half - 1, spec.axis, unit};
}

}  // namespace

Quantizer::Quantizer(const QuantizerSpec& spec, const Range& range, at::Device device)
    : bits_(spec.bits), grid_(make_grid(spec, range)) {
  const double low = grid_.low;
  const double high = grid_.high;
  std::vector<float> ranges;
  std::vector<float> zero_points;
  for (size_t channel = 0; channel < range.min.size(); ++channel) {
    const double min = std::min(range.min[channel], 0.0F);
    const double max = std::max(range.max[channel], 0.0F);
    double step =
        spec.symmetric ? std::max(low < 0 ? -min : 0, max) / high : (max - min) / (high - low);
    // Any step is exact for zeros. This one lets a dead channel wake up in training.
    step = step < kSmallestScale ? 1 / high : step;
    ranges.push_back(static_cast<float>(step / grid_.unit));
    zero_points.push_back(static_cast<float>(low + std::nearbyint(-min / step)));
  }
  const c10::InferenceMode trainable(false);
  own(at::tensor(ranges).to(device),
      spec.symmetric ? at::Tensor() : at::tensor(zero_points).to(device));
}

Quantizer::Quantizer(int bits, const Grid& grid, const at::Tensor& range,
                     const at::Tensor& zero_point)
    : bits_(bits), grid_(grid) {
  own(range.detach().clone(), zero_point.defined() ? zero_point.detach().clone() : zero_point);
}

void Quantizer::own(const at::Tensor& range, const at::Tensor& zero_point) {
  range_ = register_parameter("range", range);
  if (zero_point.defined()) {
    zero_point_ = register_parameter("zero_point", zero_point);
  }
}

std::shared_ptr<Hook> Quantizer::copy() const {
  return std::shared_ptr<Hook>(new Quantizer(bits_, grid_, range_, zero_point_));
}

at::Tensor Quantizer::scale() const {
  return range_.detach().abs().mul(grid_.unit).clamp_min(kSmallestScale);
}

at::Tensor Quantizer::zero_point() const {
  return zero_point_.defined() ? zero_point_.detach().round().clamp(grid_.low, grid_.high)
                               : at::zeros_like(range_);
}

}  // namespace netfold
