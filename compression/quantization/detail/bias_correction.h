#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/exact_hook.h>
#include <netfold/compression/quantization/detail/layers.h>
#include <netfold/compression/quantization/kernels/summarize.h>
#include <netfold/runtime/hooks/call_hook.h>

// Rounding a layer's weights moves the mean of each output channel. Bias correction (Nagel and
// others, 2019) moves it back.
namespace netfold::detail {

/// What the layer's output channels lose on average: `error`, its weight less the rounded one,
/// applied to the means of its input channels. Undefined if `inputs` are not those channels.
at::Tensor lost_mean(const Layer& layer, const at::Tensor& error, const Summary& inputs);

/// Adds its buffer `shift` to a bias.
class BiasShift : public ExactHook, public Savable {
 public:
  explicit BiasShift(const at::Tensor& shift) : shift_(register_buffer("shift", shift)) {}
  static std::shared_ptr<Hook> restore(const Restored& saved);

  at::Tensor forward(const at::Tensor& bias) override;
  std::shared_ptr<Hook> copy() const override;
  Saved saved() const override { return {"bias_shift"}; }

 private:
  at::Tensor shift_;
};

/// The same for a call that has no bias, or whose bias an earlier CallHook sets.
class BiasSupply : public CallHook, public Savable {
 public:
  explicit BiasSupply(const at::Tensor& shift) : shift_(register_buffer("shift", shift)) {}
  static std::shared_ptr<Hook> restore(const Restored& saved);

  at::Tensor rewrite(const c10::FunctionSchema& schema, std::span<c10::IValue> arguments) override;
  std::shared_ptr<Hook> copy() const override;
  Saved saved() const override { return {"bias_supply"}; }

 private:
  at::Tensor shift_;
};

}  // namespace netfold::detail
