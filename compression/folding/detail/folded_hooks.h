#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/runtime/hooks/call_hook.h>

/// The hooks that fold a batch norm, y = scale * x + shift, into the layer before it.
namespace netfold::detail {

class ScaledWeight : public Hook, public Savable {
 public:
  ScaledWeight(const at::Tensor& scale, int64_t axis);
  static std::shared_ptr<Hook> restore(const Restored& saved);

  at::Tensor forward(const at::Tensor& weight) override;
  bool is_pure() const override { return true; }
  std::shared_ptr<Hook> copy() const override;
  Saved saved() const override { return {"folded_weight", {{"axis", axis_}}}; }

  const at::Tensor& scale() const { return scale_; }
  /// The weight that forward turns into `scaled`. Channels whose scale is 0 come back as zeros.
  at::Tensor unscale(const at::Tensor& scaled) const;

 private:
  at::Tensor scale_;
  int64_t axis_;
};

class ShiftedBias : public CallHook, public Savable {
 public:
  /// `argument` is the position of the bias among the operator's.
  ShiftedBias(const at::Tensor& scale, const at::Tensor& shift, size_t argument);
  static std::shared_ptr<Hook> restore(const Restored& saved);

  at::Tensor rewrite(const c10::FunctionSchema& schema, std::span<c10::IValue> arguments) override;
  std::shared_ptr<Hook> copy() const override;
  Saved saved() const override;

  const at::Tensor& shift() const { return shift_; }

 private:
  at::Tensor scale_;
  at::Tensor shift_;
  size_t argument_;
};

/// Stands for the batch norm. It adds the shift itself after a product that takes no bias.
class Folded : public CallHook, public Savable {
 public:
  explicit Folded(const at::Tensor& shift);
  static std::shared_ptr<Hook> restore(const Restored& saved);

  at::Tensor rewrite(const c10::FunctionSchema& schema, std::span<c10::IValue> arguments) override;
  bool absorbed() const override { return true; }
  std::shared_ptr<Hook> copy() const override { return std::make_shared<Folded>(shift_); }
  Saved saved() const override { return {"folded_norm"}; }

  /// Undefined where a ShiftedBias has it.
  const at::Tensor& shift() const { return shift_; }

 private:
  at::Tensor shift_;
};

}  // namespace netfold::detail
