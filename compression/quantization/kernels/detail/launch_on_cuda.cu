#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <netfold/compression/quantization/kernels/detail/thread_kernel.h>

namespace netfold::detail {
namespace {

constexpr int64_t kBlock = 256;

__global__ void run_threads(ThreadJob job) {
  const int64_t thread = blockIdx.x * kBlock + threadIdx.x;
  if (thread < job.count()) one_thread::run(job, thread);
}

}  // namespace

void launch_on_cuda(const ThreadJob& job, c10::Device device) {
  const c10::cuda::CUDAGuard guard(device);
  const auto blocks = static_cast<unsigned>((job.count() + kBlock - 1) / kBlock);
  run_threads<<<blocks, kBlock, 0, c10::cuda::getCurrentCUDAStream()>>>(job);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

}  // namespace netfold::detail
