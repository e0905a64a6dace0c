#include <netfold/compression/quantization/kernels/detail/instruction_sets.h>
#include <netfold/compression/quantization/kernels/detail/simd.h>

#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "netfold/compression/quantization/kernels/detail/simd.cc"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>
#include <netfold/compression/quantization/kernels/detail/strips-inl.h>

HWY_BEFORE_NAMESPACE();
namespace netfold::detail {
namespace HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)

// Unlike Min and Max, these keep a NaN in `value` on every instruction set.
HWY_INLINE Vector at_least(Vector value, Vector low) {
  return hn::IfThenElse(hn::Lt(value, low), low, value);
}

HWY_INLINE Vector clamp(Vector value, Vector low, Vector high) {
  return hn::IfThenElse(hn::Gt(value, high), high, at_least(value, low));
}

template <class Strip>
HWY_INLINE Vector used_scale(Strip strip, const QuantizerView& quantizer) {
  return at_least(
      hn::Mul(hn::Abs(strip.parameter(quantizer.scale)), hn::Set(kFloats, quantizer.unit)),
      hn::Set(kFloats, quantizer.smallest_scale));
}

template <class Strip>
HWY_INLINE Vector used_zero_point(Strip strip, const QuantizerView& quantizer) {
  const Vector given =
      quantizer.zero_point ? hn::Round(strip.parameter(quantizer.zero_point)) : hn::Zero(kFloats);
  return clamp(given, hn::Set(kFloats, quantizer.low), hn::Set(kFloats, quantizer.high));
}

HWY_FLATTEN void quantize(const Tile& tile, const void* input, const QuantizerView& quantizer,
                          void* output) {
  for_each_strip(tile, input, [&]<class T>(auto strip, const T* x) HWY_ATTR {
    T* const result = static_cast<T*>(output);
    const float* const smoothing = quantizer.smoothing;
    const Vector scale = used_scale(strip, quantizer);
    const Vector zero_point = used_zero_point(strip, quantizer);
    const Vector low = hn::Sub(hn::Set(kFloats, quantizer.low), zero_point);
    const Vector high = hn::Sub(hn::Set(kFloats, quantizer.high), zero_point);
    strip.for_each([&](int64_t offset, int64_t count) HWY_ATTR {
      const Vector step =
          smoothing ? hn::Mul(scale, strip.across(smoothing, offset, count)) : scale;
      const Vector rounded = hn::Round(hn::Div(load(x + offset, count), step));
      store(hn::Mul(clamp(rounded, low, high), step), result + offset, count);
    });
  });
}

HWY_FLATTEN void differentiate(const Tile& tile, const void* input, const void* output_grad,
                               const QuantizerView& quantizer, const GradientSinks& sinks) {
  for_each_strip(tile, input, [&]<class T>(auto strip, const T* x) HWY_ATTR {
    const T* const grads = static_cast<const T*>(output_grad);
    T* const x_grads = static_cast<T*>(sinks.x);
    const float* const smoothing = quantizer.smoothing;
    const Vector scale = used_scale(strip, quantizer);
    const Vector zero_point = used_zero_point(strip, quantizer);
    const Vector low = hn::Sub(hn::Set(kFloats, quantizer.low), zero_point);
    const Vector high = hn::Sub(hn::Set(kFloats, quantizer.high), zero_point);
    Vector scale_grad = hn::Zero(kFloats);
    Vector clipped_grad = hn::Zero(kFloats);
    // Lanes past `count` have a gradient of 0, and so add nothing.
    strip.for_each([&](int64_t offset, int64_t count) HWY_ATTR {
      const Vector factor =
          smoothing ? strip.across(smoothing, offset, count) : hn::Set(kFloats, 1);
      const Vector given = load(grads + offset, count);
      const Vector grad = hn::Mul(given, factor);
      const Vector ratio = hn::Div(load(x + offset, count), hn::Mul(scale, factor));
      const Vector rounded = hn::Round(ratio);
      const Vector level = clamp(rounded, low, high);
      const auto inside = hn::Eq(level, rounded);
      if (x_grads) store(hn::IfThenElseZero(inside, given), x_grads + offset, count);
      scale_grad = hn::MulAdd(grad, hn::Sub(level, hn::IfThenElseZero(inside, ratio)), scale_grad);
      clipped_grad = hn::Add(clipped_grad, hn::IfThenZeroElse(inside, grad));
    });
    if (sinks.scale) strip.add_into(sinks.scale + tile.partial, scale_grad);
    if (sinks.zero_point) {
      strip.add_into(sinks.zero_point + tile.partial, hn::Mul(clipped_grad, hn::Neg(scale)));
    }
  });
}

HWY_FLATTEN void summarize(const Tile& tile, const void* input, const SummarySinks& sinks) {
  for_each_strip(tile, input, [&](auto strip, const auto* x) HWY_ATTR {
    Vector min = hn::Set(kFloats, std::numeric_limits<float>::infinity());
    Vector max = hn::Neg(min);
    Vector sum = hn::Zero(kFloats);
    Vector squares = hn::Zero(kFloats);
    auto all_finite = hn::Eq(sum, squares);
    strip.for_each([&](int64_t offset, int64_t count) HWY_ATTR {
      const Vector raw = load(x + offset, count);
      const auto finite = hn::IsFinite(raw);
      const auto counted = count == lanes() ? finite : hn::And(finite, hn::FirstN(kFloats, count));
      const Vector value = hn::IfThenElseZero(finite, raw);
      all_finite = hn::And(all_finite, finite);
      min = hn::MaskedMinOr(min, counted, min, raw);
      max = hn::MaskedMaxOr(max, counted, max, raw);
      sum = hn::Add(sum, value);
      squares = hn::MulAdd(value, value, squares);
    });
    strip.min_into(sinks.min + tile.partial, min);
    strip.max_into(sinks.max + tile.partial, max);
    strip.add_into(sinks.sum + tile.partial, sum);
    strip.add_into(sinks.sum_of_squares + tile.partial, squares);
    if (!hn::AllTrue(kFloats, all_finite)) sinks.non_finite->store(true, std::memory_order_relaxed);
  });
}

}  // namespace HWY_NAMESPACE
}  // namespace netfold::detail
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace netfold::detail {

HWY_EXPORT(quantize);
HWY_EXPORT(differentiate);
HWY_EXPORT(summarize);

void quantize_tile(const Tile& tile, const void* x, const QuantizerView& quantizer, void* result) {
  HWY_DYNAMIC_DISPATCH(quantize)(tile, x, quantizer, result);
}

void differentiate_tile(const Tile& tile, const void* x, const void* grad,
                        const QuantizerView& quantizer, const GradientSinks& sinks) {
  HWY_DYNAMIC_DISPATCH(differentiate)(tile, x, grad, quantizer, sinks);
}

void summarize_tile(const Tile& tile, const void* x, const SummarySinks& sinks) {
  HWY_DYNAMIC_DISPATCH(summarize)(tile, x, sinks);
}

}  // namespace netfold::detail
#endif
