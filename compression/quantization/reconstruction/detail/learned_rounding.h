#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/exact_hook.h>

namespace netfold::detail {

/// Stands before a weight's quantizer, and moves each value that is not to be rounded to its
/// nearest level onto the other one. Zeros stay, so a mask that changes later still holds.
class LearnedRounding : public ExactHook, public Savable {
 public:
  /// `shift` is at most a step, so bfloat16 holds it to a 256th of one.
  static constexpr at::ScalarType kType = at::kBFloat16;

  explicit LearnedRounding(const at::Tensor& shift) : shift_(register_buffer("shift", shift)) {}
  static std::shared_ptr<Hook> restore(const Restored& saved);

  at::Tensor forward(const at::Tensor& weight) override;
  std::shared_ptr<Hook> copy() const override;
  Saved saved() const override { return {"learned_rounding"}; }

  const at::Tensor& shift() const { return shift_; }

 private:
  at::Tensor shift_;
};

}  // namespace netfold::detail
