#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/exact_hook.h>

namespace netfold::detail {

/// Zeroes the entries of a weight where its boolean buffer `mask` is false.
class Mask : public ExactHook, public Savable {
 public:
  explicit Mask(const at::Tensor& mask);

  at::Tensor forward(const at::Tensor& weight) override;
  HookEffect effect() const override;
  std::shared_ptr<Hook> copy() const override;
  Saved saved() const override { return {"mask"}; }
  static std::shared_ptr<Hook> restore(const Restored& saved);

  const at::Tensor& mask() const { return mask_; }
  int64_t kept() const;

 private:
  at::Tensor mask_;
};

}  // namespace netfold::detail
