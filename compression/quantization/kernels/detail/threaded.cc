#include <ATen/Parallel.h>
#include <ATen/ops/empty.h>
#include <netfold/compression/quantization/kernels/detail/arguments.h>
#include <netfold/compression/quantization/kernels/detail/fused.h>
#include <netfold/compression/quantization/kernels/detail/threaded.h>

#include <algorithm>

namespace netfold::detail {
namespace {

// About as many as a large GPU holds at once.
constexpr int64_t kMostThreads = 1 << 18;
// Keeps the partial results small beside the tensor.
constexpr int64_t kElementsPerThread = 8;
constexpr int64_t kWarp = 32;

bool starts_a_pack(const at::Tensor& tensor) {
  return reinterpret_cast<uintptr_t>(tensor.const_data_ptr()) % ThreadJob::kPackBytes == 0;
}

ThreadJob job_for(const at::Tensor& x, const at::Tensor& scale, const at::Tensor& zero_point,
                  const Grid& grid, bool aligned) {
  const Index shape = grid.smoothing.defined() && !grid.axis
                          ? Index{x.numel() / x.size(-1), 1, x.size(-1)}
                          : memory_shape(x, grid.axis);
  const int64_t pack = ThreadJob::kPackBytes / x.element_size();
  const bool packed = aligned && shape.inner % pack == 0;
  const int64_t per_channel =
      at::divup(std::min(at::divup(x.numel(), kElementsPerThread), kMostThreads), shape.channel);
  const int64_t inner =
      std::min(shape.inner / (packed ? pack : 1), at::divup(per_channel, kWarp) * kWarp);
  return {.type = x.scalar_type(),
          .shape = shape,
          .threads = {std::min(shape.outer, at::divup(per_channel, inner)), shape.channel, inner},
          .packed = packed,
          .quantizer = view_quantizer(scale, zero_point, grid),
          .x = x.const_data_ptr()};
}

}  // namespace

at::Tensor quantize_on_threads(Launcher launch, const at::Tensor& x, const at::Tensor& scale,
                               const at::Tensor& zero_point, const Grid& grid) {
  at::Tensor result = allocate_like(x);
  ThreadJob job = job_for(x, scale, zero_point, grid, starts_a_pack(x));
  job.result = result.mutable_data_ptr();
  launch(job, x.device());
  return result;
}

at::Tensor differentiate_on_threads(Launcher launch, const at::Tensor& x, const at::Tensor& scale,
                                    const at::Tensor& zero_point, const Grid& grid,
                                    const at::Tensor& grad, const at::Tensor& x_grad) {
  ThreadJob job = job_for(x, scale, zero_point, grid, starts_a_pack(x) && starts_a_pack(grad));
  const at::Tensor partials =
      at::empty({2, job.threads.outer, job.threads.channel, job.threads.inner}, scale.options());
  job.result = x_grad.defined() ? x_grad.mutable_data_ptr() : nullptr;
  job.grad = grad.const_data_ptr();
  job.partials = partials.mutable_data_ptr<float>();
  job.gradient_factor = static_cast<float>(gradient_factor(x, grid.axis, grid));
  launch(job, x.device());
  return partials.sum({1, 3});
}

}  // namespace netfold::detail
