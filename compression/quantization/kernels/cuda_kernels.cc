#include <netfold/compression/quantization/kernels/cuda_kernels.h>
#include <netfold/compression/quantization/kernels/detail/launch.h>
#include <netfold/graph/error.h>

namespace netfold {
namespace {

#ifdef NETFOLD_HAS_CUDA
constexpr bool kBuilt = true;
constexpr detail::Launcher kLauncher = &detail::launch_on_cuda;
#else
constexpr bool kBuilt = false;
constexpr detail::Launcher kLauncher = nullptr;
#endif

const bool kOnAtFirst = (detail::set_launcher(at::kCUDA, kLauncher), true);

}  // namespace

bool has_fused_cuda_kernels() { return kBuilt; }

void use_fused_cuda_kernels(bool on) {
  if (on && !has_fused_cuda_kernels()) {
    throw Error("use_fused_cuda_kernels",
                "this build has none. Build netfold against a LibTorch with CUDA, with nvcc 12 or "
                "later on the path.");
  }
  detail::set_launcher(at::kCUDA, on ? kLauncher : nullptr);
}

}  // namespace netfold
