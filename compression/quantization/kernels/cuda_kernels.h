#pragma once

namespace netfold {

/// Whether this build has fused kernels for CUDA, which takes a LibTorch with CUDA, and nvcc.
bool has_fused_cuda_kernels();

/// Whether quantizers on CUDA devices run those kernels, as they do by default, or ATen's
/// operators. It holds for the whole process. Throws an Error for true if this build has none.
void use_fused_cuda_kernels(bool on);

}  // namespace netfold
