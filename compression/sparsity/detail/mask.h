#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/exact_hook.h>

namespace netfold::detail {

/// A weight hook that zeroes some of the weight's entries.
class WeightMask : public ExactHook, public Savable {
 public:
  /// True for the entries that it keeps in eval mode.
  virtual at::Tensor mask() const = 0;

  int64_t kept() const;
  HookEffect effect() const override;
};

/// Zeroes the entries where its boolean buffer `mask` is false.
class Mask : public WeightMask {
 public:
  explicit Mask(const at::Tensor& mask);
  static std::shared_ptr<Hook> restore(const Restored& saved);

  at::Tensor forward(const at::Tensor& weight) override;
  std::shared_ptr<Hook> copy() const override;
  Saved saved() const override { return {"mask"}; }
  /// The buffer itself.
  at::Tensor mask() const override { return mask_; }

 private:
  at::Tensor mask_;
};

}  // namespace netfold::detail
