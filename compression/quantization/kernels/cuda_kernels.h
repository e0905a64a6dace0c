#pragma once

namespace netfold {

/// Whether this build has fused kernels for CUDA, which takes a LibTorch with CUDA, and nvcc.
bool has_fused_cuda_kernels();

/// Has quantizers on CUDA devices run those kernels, in the whole process. By default they run
/// ATen's operators. Throws an Error for true if this build has none.
void use_fused_cuda_kernels(bool on);

}  // namespace netfold
