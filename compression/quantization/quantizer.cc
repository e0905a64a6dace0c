#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros_like.h>
#include <c10/core/InferenceMode.h>
#include <netfold/compression/quantization/quantizer.h>

#include <cmath>

namespace netfold {
namespace {

float unit_of(int bits) { return 1 / static_cast<float>(1 << (bits - 1)); }

}  // namespace

Levels::Levels(const QuantizerSpec& spec, bool negative, double min, double max) {
  const int32_t half = 1 << (spec.bits - 1);
  const bool is_signed = spec.is_signed.value_or(spec.symmetric && negative);
  low = is_signed ? (spec.narrow ? 1 : 0) - half : 0;
  high = is_signed ? half - 1 : 2 * half - 1;
  min = std::min(min, 0.0);
  max = std::max(max, 0.0);
  step = spec.symmetric ? std::max(is_signed ? -min : 0, max) / high : (max - min) / (high - low);
  // Any step is exact for zeros. This one lets a dead channel wake up in training.
  step = step < kSmallestScale ? 1.0 / high : step;
  zero_point = spec.symmetric ? 0 : low + std::nearbyint(-min / step);
}

Quantizer::Quantizer(const QuantizerSpec& spec, const Range& range, at::Device device,
                     const at::Tensor& smoothing)
    : bits_(spec.bits) {
  const bool negative = range.has_negative();
  const Levels any(spec, negative, 0, 0);
  const bool data_decides_sign = spec.symmetric && !spec.is_signed;
  const int32_t offset = data_decides_sign ? -any.low : 0;
  grid_ = {any.low + offset, any.high + offset, spec.axis, unit_of(bits_), smoothing};
  std::vector<float> ranges;
  std::vector<float> zero_points;
  for (size_t channel = 0; channel < range.min.size(); ++channel) {
    const Levels levels(spec, negative, range.min[channel], range.max[channel]);
    ranges.push_back(static_cast<float>(levels.step / grid_.unit));
    zero_points.push_back(static_cast<float>(levels.zero_point));
  }
  const c10::InferenceMode trainable(false);
  own(at::tensor(ranges).to(device),
      spec.symmetric ? at::Tensor() : at::tensor(zero_points).to(device),
      data_decides_sign ? at::tensor({static_cast<float>(offset)}).to(device) : at::Tensor());
}

Quantizer::Quantizer(int bits, const Grid& grid, const at::Tensor& range,
                     const at::Tensor& zero_point, const at::Tensor& offset)
    : bits_(bits), grid_(grid) {
  const auto copy_of = [](const at::Tensor& tensor) {
    return tensor.defined() ? tensor.detach().clone() : tensor;
  };
  own(copy_of(range), copy_of(zero_point), copy_of(offset));
}

void Quantizer::own(const at::Tensor& range, const at::Tensor& zero_point,
                    const at::Tensor& offset) {
  range_ = register_parameter("range", range);
  if (zero_point.defined()) {
    zero_point_ = register_parameter("zero_point", zero_point);
  }
  if (offset.defined()) {
    offset_ = register_buffer("offset", offset);
  }
  if (grid_.smoothing.defined()) {
    grid_.smoothing =
        register_buffer("smoothing", grid_.smoothing.to(range.options(), false, true));
  }
}

Saved Quantizer::saved() const {
  return {"quantizer",
          {{"bits", int64_t{bits_}},
           {"low", int64_t{grid_.low}},
           {"high", int64_t{grid_.high}},
           {"axis", grid_.axis}}};
}

std::shared_ptr<Hook> Quantizer::restore(const Restored& saved) {
  const auto bits = static_cast<int>(saved.integer("bits", {.min = 2, .max = 8}));
  const double count = 1 << bits;
  const auto low = static_cast<int32_t>(saved.integer("low", {.min = -count / 2, .max = 0}));
  const auto high = static_cast<int32_t>(saved.integer("high", {.min = 1, .max = low + count - 1}));
  const Grid grid{low, high,
                  saved.has("axis") ? std::optional(saved.integer("axis")) : std::nullopt,
                  unit_of(bits), saved.optional_tensor("smoothing", at::kFloat)};
  const at::Tensor range = saved.tensor("range", at::kFloat);
  const at::Tensor zero_point = saved.optional_tensor("zero_point", at::kFloat);
  if (range.dim() != 1 || (!grid.axis && range.numel() != 1)) {
    saved.fail("range", "must have one value, or one for each channel of an axis");
  }
  if (zero_point.defined() && zero_point.sizes() != range.sizes()) {
    saved.fail("zero_point", "must have the shape of the range");
  }
  const at::Tensor offset = saved.optional_tensor("offset", at::kFloat);
  if (offset.defined() && (offset.numel() != 1 || zero_point.defined())) {
    saved.fail("offset", "must be one value, in a quantizer without a zero point");
  }
  return std::shared_ptr<Hook>(new Quantizer(bits, grid, range, zero_point, offset));
}

std::shared_ptr<Hook> Quantizer::copy() const {
  return std::shared_ptr<Hook>(new Quantizer(bits_, grid_, range_, zero_point_, offset_));
}

Grid Quantizer::grid() const {
  Grid grid = grid_;
  if (offset_.defined()) {
    const int32_t offset = offset_.round().clamp(grid.low, grid.high).item<int32_t>();
    grid.low -= offset;
    grid.high -= offset;
  }
  return grid;
}

at::Tensor Quantizer::smoothing() const {
  const at::Tensor& factors = grid_.smoothing;
  return factors.defined() && factors.ne(1).any().item<bool>() ? factors : at::Tensor();
}

at::Tensor Quantizer::scale() const {
  return range_.detach().abs().mul(grid_.unit).clamp_min(kSmallestScale);
}

at::Tensor Quantizer::zero_point() const {
  return zero_point_.defined() ? zero_point_.detach().round().clamp(grid_.low, grid_.high)
                               : at::zeros_like(range_);
}

}  // namespace netfold
