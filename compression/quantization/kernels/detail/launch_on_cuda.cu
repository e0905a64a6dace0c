#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <netfold/compression/quantization/kernels/detail/thread_kernel.h>

namespace netfold::detail {
namespace {

constexpr int64_t kBlock = 256;

template <class T, int kSize>
__global__ void run_threads(ThreadJob job) {
  const int64_t thread = blockIdx.x * kBlock + threadIdx.x;
  if (thread < job.count()) one_thread::run<T, kSize>(job, thread);
}

template <class T, int kSize>
void launch(const ThreadJob& job, one_thread::Pack<T, kSize> /*kind*/) {
  const auto blocks = static_cast<unsigned>((job.count() + kBlock - 1) / kBlock);
  run_threads<T, kSize><<<blocks, kBlock, 0, c10::cuda::getCurrentCUDAStream()>>>(job);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

}  // namespace

void launch_on_cuda(const ThreadJob& job, c10::Device device) {
  const c10::cuda::CUDAGuard guard(device);
  one_thread::with_pack(job, [&](auto kind) { launch(job, kind); });
}

}  // namespace netfold::detail
