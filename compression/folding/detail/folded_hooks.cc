#include <ATen/ops/_unsafe_view.h>
#include <netfold/compression/folding/detail/folded_hooks.h>
#include <netfold/graph/error.h>

namespace netfold::detail {
namespace {

[[noreturn]] void refuse_operator() {
  throw Error("Network", "a folded batch norm's hook lies on an operator that it does not fit.");
}

/// `values`, one for each channel, shaped to broadcast along `axis` of `tensor`.
at::Tensor along(const at::Tensor& values, int64_t axis, const at::Tensor& tensor) {
  if (axis >= tensor.dim()) {
    refuse_operator();
  }
  std::vector<int64_t> shape(tensor.dim(), 1);
  shape[axis] = tensor.size(axis);
  return values.to(tensor.scalar_type()).view(shape);
}

c10::IValue& argument_at(std::span<c10::IValue> arguments, size_t index) {
  if (index >= arguments.size()) {
    refuse_operator();
  }
  return arguments[index];
}

}  // namespace

ScaledWeight::ScaledWeight(const at::Tensor& scale, int64_t axis)
    : scale_(register_buffer("scale", scale.clone())), axis_(axis) {}

std::shared_ptr<Hook> ScaledWeight::restore(const Restored& saved) {
  return std::make_shared<ScaledWeight>(saved.tensor("scale"), saved.integer("axis", {.min = 0}));
}

at::Tensor ScaledWeight::forward(const at::Tensor& weight) {
  return weight.mul(along(scale_, axis_, weight));
}

std::shared_ptr<Hook> ScaledWeight::copy() const {
  return std::make_shared<ScaledWeight>(scale_, axis_);
}

at::Tensor ScaledWeight::unscale(const at::Tensor& scaled) const {
  return scaled.div(along(scale_.masked_fill(scale_.eq(0), 1), axis_, scaled));
}

ShiftedBias::ShiftedBias(const at::Tensor& scale, const at::Tensor& shift, size_t argument)
    : scale_(register_buffer("scale", scale.clone())),
      shift_(register_parameter("shift", shift.detach().clone())),
      argument_(argument) {}

std::shared_ptr<Hook> ShiftedBias::restore(const Restored& saved) {
  return std::make_shared<ShiftedBias>(saved.tensor("scale"), saved.tensor("shift"),
                                       saved.integer("argument", {.min = 0}));
}

at::Tensor ShiftedBias::rewrite(const c10::FunctionSchema& /*schema*/,
                                std::span<c10::IValue> arguments) {
  c10::IValue& bias = argument_at(arguments, argument_);
  // Whatever the spelling, the weight is a convolution's or a linear's second argument, or addmm's
  // third.
  const at::ScalarType type =
      argument_at(arguments, argument_ == 0 ? 2 : 1).toTensor().scalar_type();
  const bool has_bias = bias.isTensor() && bias.toTensor().defined();
  bias = (has_bias ? shift_.addcmul(bias.toTensor(), scale_) : shift_).to(type);
  return {};
}

std::shared_ptr<Hook> ShiftedBias::copy() const {
  return std::make_shared<ShiftedBias>(scale_, shift_, argument_);
}

Saved ShiftedBias::saved() const {
  return {"folded_bias", {{"argument", static_cast<int64_t>(argument_)}}};
}

Folded::Folded(const at::Tensor& shift) {
  if (shift.defined()) {
    shift_ = register_parameter("shift", shift.detach().clone());
  }
}

std::shared_ptr<Hook> Folded::restore(const Restored& saved) {
  return std::make_shared<Folded>(saved.optional_tensor("shift"));
}

at::Tensor Folded::rewrite(const c10::FunctionSchema& /*schema*/,
                           std::span<c10::IValue> arguments) {
  const at::Tensor& input = argument_at(arguments, 0).toTensor();
  // A tensor of its own, so that a second reader of the input shows; and no view for autograd,
  // which would slow an in-place activation down.
  return shift_.defined() ? input.add(along(shift_, 1, input))
                          : at::_unsafe_view(input, input.sizes());
}

}  // namespace netfold::detail
