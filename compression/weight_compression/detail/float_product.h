#pragma once

#include <ATen/core/Tensor.h>

namespace netfold::detail {

/// `linear` without a bias, for tensors that need no gradient. Float32 on the CPU goes to
/// LibTorch's oneDNN, which on AMD processors is twice as fast as its BLAS. A capture sees one
/// step.
at::Tensor float_product(const at::Tensor& x, const at::Tensor& weight);

}  // namespace netfold::detail
