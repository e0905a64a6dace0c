#pragma once

#include <netfold/compression/exact_hook.h>

namespace netfold::detail {

/// Zeroes the entries of a weight where its boolean buffer `mask` is false.
class Mask : public ExactHook {
 public:
  explicit Mask(const at::Tensor& mask);

  at::Tensor forward(const at::Tensor& weight) override;
  HookEffect effect() const override;
  std::shared_ptr<Hook> copy() const override;

  const at::Tensor& mask() const { return mask_; }
  int64_t kept() const;

 private:
  at::Tensor mask_;
};

}  // namespace netfold::detail
