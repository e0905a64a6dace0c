#include <ATen/ops/tensor.h>
#include <c10/core/InferenceMode.h>
#include <netfold/compression/quantization/detail/bias_correction.h>

namespace netfold::detail {

at::Tensor lost_mean(const Layer& layer, const at::Tensor& error, const Summary& inputs) {
  const int64_t channels = std::ssize(inputs.sum);
  const int64_t width = error.size(layer.weight_axis);
  const int64_t groups = layer.is_convolution ? channels / width : 1;
  if (groups * width != channels || error.size(0) % groups != 0) {
    return {};
  }
  const at::Tensor means =
      at::tensor(inputs.sum).div(inputs.count).to(at::kFloat).to(error.device());
  at::Tensor matrix = error.to(at::kFloat);
  if (layer.is_convolution) {
    matrix = matrix.flatten(2).sum(2);
  }
  matrix = layer.weight_axis == 0 ? matrix.t() : matrix;
  const at::Tensor lost = matrix.unflatten(0, {groups, -1}).bmm(means.view({groups, width, 1}));
  const c10::InferenceMode trainable(false);
  return lost.flatten().clone();
}

at::Tensor BiasShift::forward(const at::Tensor& bias) {
  return bias.add(shift_).to(bias.scalar_type());
}

std::shared_ptr<Hook> BiasShift::copy() const {
  return std::make_shared<BiasShift>(shift_.clone());
}

std::shared_ptr<Hook> BiasShift::restore(const Restored& saved) {
  return std::make_shared<BiasShift>(saved.tensor("shift", at::kFloat));
}

at::Tensor BiasSupply::rewrite(const c10::FunctionSchema& schema,
                               std::span<c10::IValue> arguments) {
  // In addmm, the bias comes first and the weight third. Elsewhere the weight is second.
  const std::optional<int> named = schema.argumentIndexWithName("bias");
  c10::IValue& bias = arguments[named.value_or(0)];
  const at::ScalarType type = arguments[named ? 1 : 2].toTensor().scalar_type();
  const bool has_bias = bias.isTensor() && bias.toTensor().defined();
  const at::Tensor shifted = has_bias ? bias.toTensor().add(shift_) : shift_;
  bias = shifted.scalar_type() == type ? shifted : shifted.to(type);
  return {};
}

std::shared_ptr<Hook> BiasSupply::copy() const {
  return std::make_shared<BiasSupply>(shift_.clone());
}

std::shared_ptr<Hook> BiasSupply::restore(const Restored& saved) {
  return std::make_shared<BiasSupply>(saved.tensor("shift"));
}

}  // namespace netfold::detail
