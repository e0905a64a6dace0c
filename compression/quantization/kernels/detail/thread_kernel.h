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

template <class T>
NETFOLD_INLINE void run_on(const ThreadJob& job, int64_t thread) {
  const Index& shape = job.shape;
  const Index& threads = job.threads;
  const QuantizerView& quantizer = job.quantizer;
  const int64_t channel = thread / threads.inner % shape.channel;
  const float scale = used_scale(quantizer.scale[channel], quantizer);
  const float zero_point = quantizer.zero_point ? quantizer.zero_point[channel] : 0;
  const float low = end_level(quantizer.low, zero_point, quantizer);
  const float high = end_level(quantizer.high, zero_point, quantizer);
  const T* const x = static_cast<const T*>(job.x);
  const T* const grad = static_cast<const T*>(job.grad);
  T* const result = static_cast<T*>(job.result);
  float scale_grad = 0;
  float clipped = 0;
  for (int64_t outer = thread / (threads.inner * shape.channel); outer < shape.outer;
       outer += threads.outer) {
    const int64_t row = (outer * shape.channel + channel) * shape.inner;
    for (int64_t inner = thread % threads.inner; inner < shape.inner; inner += threads.inner) {
      const float factor =
          quantizer.smoothing ? quantizer.smoothing[shape.inner == 1 ? outer : inner] : 1;
      const float value = x[row + inner];
      const float made = grad ? differentiated(value, grad[row + inner], scale, factor, low, high,
                                               scale_grad, clipped)
                              : quantized(value, scale * factor, low, high);
      if (result) result[row + inner] = made;
    }
  }
  if (job.partials) {
    const float sign = quantizer.scale[channel] < 0 ? -1 : 1;
    job.partials[thread] = scale_grad * (sign * job.gradient_factor / quantizer.unit);
    job.partials[job.count() + thread] = clipped * -scale * job.gradient_factor;
  }
}

/// `thread` is below `job.count()`.
NETFOLD_INLINE void run(const ThreadJob& job, int64_t thread) {
  if (job.type == c10::ScalarType::Float) return run_on<float>(job, thread);
  if (job.type == c10::ScalarType::BFloat16) return run_on<c10::BFloat16>(job, thread);
  run_on<c10::Half>(job, thread);
}

#undef NETFOLD_INLINE

}  // namespace netfold::detail::one_thread
