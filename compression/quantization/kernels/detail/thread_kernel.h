#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <netfold/compression/quantization/kernels/detail/launch.h>

#include <cmath>

// What one thread of a GPU does. The threads share nothing, so a loop on the CPU can stand in for
// them.
namespace netfold::detail::one_thread {

#define NETFOLD_INLINE C10_HOST_DEVICE inline

using Vector = float;

NETFOLD_INLINE float splat(float value) { return value; }

// NOLINTBEGIN(readability-identifier-naming)
namespace hn {
NETFOLD_INLINE float Abs(float a) { return fabsf(a); }
NETFOLD_INLINE float Round(float a) { return nearbyintf(a); }
NETFOLD_INLINE float Add(float a, float b) { return a + b; }
NETFOLD_INLINE float Sub(float a, float b) { return a - b; }
NETFOLD_INLINE float Mul(float a, float b) { return a * b; }
NETFOLD_INLINE float Div(float a, float b) { return a / b; }
NETFOLD_INLINE float MulAdd(float a, float b, float c) { return fmaf(a, b, c); }
NETFOLD_INLINE bool Eq(float a, float b) { return a == b; }
NETFOLD_INLINE bool Lt(float a, float b) { return a < b; }
NETFOLD_INLINE bool Gt(float a, float b) { return a > b; }
NETFOLD_INLINE float IfThenElse(bool mask, float yes, float no) { return mask ? yes : no; }
NETFOLD_INLINE float IfThenElseZero(bool mask, float yes) { return mask ? yes : 0; }
NETFOLD_INLINE float IfThenZeroElse(bool mask, float no) { return mask ? 0 : no; }
}  // namespace hn
// NOLINTEND(readability-identifier-naming)

#include <netfold/compression/quantization/kernels/detail/arithmetic-inl.h>

/// Neighbouring elements that one instruction loads or stores.
template <class T, int kSize>
struct alignas(sizeof(T) * kSize) Pack {
  T values[kSize];  // NOLINT(modernize-avoid-c-arrays)
};

/// `thread` is below `job.count()`.
template <class T, int kSize>
NETFOLD_INLINE void run(const ThreadJob& job, int64_t thread) {
  using Values = Pack<T, kSize>;
  const Index& shape = job.shape;
  const Index& threads = job.threads;
  const QuantizerView& quantizer = job.quantizer;
  const int64_t packs = shape.inner / kSize;
  const int64_t channel = thread / threads.inner % shape.channel;
  const float scale = used_scale(quantizer.scale[channel], quantizer);
  const float zero_point = quantizer.zero_point ? quantizer.zero_point[channel] : 0;
  const float low = end_level(quantizer.low, zero_point, quantizer);
  const float high = end_level(quantizer.high, zero_point, quantizer);
  float scale_grad = 0;
  float clipped = 0;
  for (int64_t outer = thread / (threads.inner * shape.channel); outer < shape.outer;
       outer += threads.outer) {
    const int64_t row = (outer * shape.channel + channel) * packs;
    for (int64_t pack = thread % threads.inner; pack < packs; pack += threads.inner) {
      const Values x = static_cast<const Values*>(job.x)[row + pack];
      Values made = job.grad ? static_cast<const Values*>(job.grad)[row + pack] : x;
      for (int i = 0; i < kSize; ++i) {
        const int64_t across = shape.inner == 1 ? outer : pack * kSize + i;
        const float factor = quantizer.smoothing ? quantizer.smoothing[across] : 1;
        made.values[i] = job.grad ? differentiated(x.values[i], made.values[i], scale, factor, low,
                                                   high, scale_grad, clipped)
                                  : quantized(x.values[i], scale * factor, low, high);
      }
      if (job.result) static_cast<Values*>(job.result)[row + pack] = made;
    }
  }
  if (job.partials) {
    const float sign = quantizer.scale[channel] < 0 ? -1 : 1;
    job.partials[thread] = scale_grad * (sign * job.gradient_factor / quantizer.unit);
    job.partials[job.count() + thread] = clipped * -scale * job.gradient_factor;
  }
}

/// Calls `start` with a Pack of the kind that the job's threads take.
template <class Start>
void with_pack(const ThreadJob& job, Start start) {
  const auto of = [&]<class T>(T) {
    if (job.packed) return start(Pack<T, ThreadJob::kPackBytes / sizeof(T)>());
    start(Pack<T, 1>());
  };
  if (job.type == c10::ScalarType::Float) return of(0.F);
  if (job.type == c10::ScalarType::BFloat16) return of(c10::BFloat16());
  of(c10::Half());
}

#undef NETFOLD_INLINE

}  // namespace netfold::detail::one_thread
