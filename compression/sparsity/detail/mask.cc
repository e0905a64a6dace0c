#include <netfold/compression/sparsity/detail/mask.h>

namespace netfold::detail {

int64_t WeightMask::kept() const { return mask().count_nonzero().item<int64_t>(); }

HookEffect WeightMask::effect() const {
  return {static_cast<double>(kept()) / static_cast<double>(mask().numel())};
}

Mask::Mask(const at::Tensor& mask) : mask_(register_buffer("mask", mask)) {}

std::shared_ptr<Hook> Mask::restore(const Restored& saved) {
  return std::make_shared<Mask>(saved.tensor("mask", at::kBool));
}

// A product takes its layout from the first factor, so the weight's is kept.
at::Tensor Mask::forward(const at::Tensor& weight) { return weight.mul(mask_); }

std::shared_ptr<Hook> Mask::copy() const { return std::make_shared<Mask>(mask_.clone()); }

}  // namespace netfold::detail
