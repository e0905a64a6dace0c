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

HWY_INLINE Vector splat(float value) { return hn::Set(kFloats, value); }

#define NETFOLD_INLINE HWY_INLINE
#include <netfold/compression/quantization/kernels/detail/arithmetic-inl.h>
#undef NETFOLD_INLINE

template <class Strip>
HWY_INLINE Vector zero_point_of(Strip strip, const QuantizerView& quantizer) {
  return quantizer.zero_point ? strip.parameter(quantizer.zero_point) : hn::Zero(kFloats);
}

HWY_FLATTEN void quantize(const Tile& tile, const void* input, const QuantizerView& quantizer,
                          void* output) {
  for_each_strip(tile, input, [&]<class T>(auto strip, const T* x) HWY_ATTR {
    T* const result = static_cast<T*>(output);
    const float* const smoothing = quantizer.smoothing;
    const Vector scale = used_scale(strip.parameter(quantizer.scale), quantizer);
    const Vector zero_point = zero_point_of(strip, quantizer);
    const Vector low = end_level(quantizer.low, zero_point, quantizer);
    const Vector high = end_level(quantizer.high, zero_point, quantizer);
    strip.for_each([&](int64_t offset, int64_t count) HWY_ATTR {
      const Vector step =
          smoothing ? hn::Mul(scale, strip.across(smoothing, offset, count)) : scale;
      store(quantized(load(x + offset, count), step, low, high), result + offset, count);
    });
  });
}

HWY_FLATTEN void differentiate(const Tile& tile, const void* input, const void* output_grad,
                               const QuantizerView& quantizer, const GradientSinks& sinks) {
  for_each_strip(tile, input, [&]<class T>(auto strip, const T* x) HWY_ATTR {
    const T* const grads = static_cast<const T*>(output_grad);
    T* const x_grads = static_cast<T*>(sinks.x);
    const float* const smoothing = quantizer.smoothing;
    const Vector scale = used_scale(strip.parameter(quantizer.scale), quantizer);
    const Vector zero_point = zero_point_of(strip, quantizer);
    const Vector low = end_level(quantizer.low, zero_point, quantizer);
    const Vector high = end_level(quantizer.high, zero_point, quantizer);
    Vector scale_grad = hn::Zero(kFloats);
    Vector clipped_grad = hn::Zero(kFloats);
    // Lanes past `count` have a gradient of 0, and so add nothing.
    strip.for_each([&](int64_t offset, int64_t count) HWY_ATTR {
      const Vector factor =
          smoothing ? strip.across(smoothing, offset, count) : hn::Set(kFloats, 1);
      const Vector x_grad = differentiated(load(x + offset, count), load(grads + offset, count),
                                           scale, factor, low, high, scale_grad, clipped_grad);
      if (x_grads) store(x_grad, x_grads + offset, count);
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
