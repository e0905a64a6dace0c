#pragma once

#include <c10/core/Device.h>
#include <netfold/compression/quantization/kernels/detail/quantizer_view.h>
#include <netfold/compression/quantization/kernels/detail/tiling.h>

namespace netfold::detail {

/// A forward or a backward pass over one dense tensor, for the threads of a GPU. All pointers are
/// to the device's memory.
struct ThreadJob {
  static constexpr int kPackBytes = 16;

  C10_HOST_DEVICE int64_t count() const { return threads.outer * threads.channel * threads.inner; }

  c10::ScalarType type;
  Index shape;
  /// Laid out as the tensor is, so that neighbours read neighbouring elements. Each stays in one
  /// channel, and steps through the other two dimensions by these counts.
  Index threads;
  /// Whether a step through the last dimension is kPackBytes, and not one element.
  bool packed;
  QuantizerView quantizer;
  const void* x;
  /// The gradient of the output; null in a forward pass.
  const void* grad = nullptr;
  /// The output or the gradient of `x`; null if it is not wanted.
  void* result = nullptr;
  /// Null, or for each thread's part of the gradient of the scale and then of the zero point.
  float* partials = nullptr;
  float gradient_factor = 1;
};

/// Queues all the job's threads on the device's current stream.
using Launcher = void (*)(const ThreadJob& job, c10::Device device);

/// Defined only in a build with CUDA.
void launch_on_cuda(const ThreadJob& job, c10::Device device);

/// Null where the fused passes are not launched as threads. Only CUDA starts with one.
Launcher launcher_for(c10::DeviceType type);
void set_launcher(c10::DeviceType type, Launcher launcher);

}  // namespace netfold::detail
