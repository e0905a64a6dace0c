#include <netfold/compression/sparsity/detail/mask.h>

namespace netfold::detail {

Mask::Mask(const at::Tensor& mask) : mask_(register_buffer("mask", mask)) {}

// A product takes its layout from the first factor, so the weight's is kept.
at::Tensor Mask::forward(const at::Tensor& weight) { return weight.mul(mask_); }

int64_t Mask::kept() const { return mask_.count_nonzero().item<int64_t>(); }

HookEffect Mask::effect() const {
  return {static_cast<double>(kept()) / static_cast<double>(mask_.numel())};
}

std::shared_ptr<Hook> Mask::copy() const { return std::make_shared<Mask>(mask_.clone()); }

std::shared_ptr<Hook> Mask::restore(const Restored& saved) {
  return std::make_shared<Mask>(saved.tensor("mask", at::kBool));
}

}  // namespace netfold::detail
