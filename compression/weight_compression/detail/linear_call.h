#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>

#include <span>

namespace netfold::detail {

/// Whether the operator takes its weight with a column, and not a row, for each output.
bool takes_transposed(std::string_view op);

/// The arguments of `linear`, `addmm`, `mm`, `matmul` or `embedding`.
class LinearCall {
 public:
  /// Throws an Error for any other operator.
  LinearCall(const c10::FunctionSchema& schema, std::span<c10::IValue> arguments);

  std::string_view op() const { return op_; }
  const at::Tensor& input() const;
  /// As the operator takes it.
  const at::Tensor& weight() const { return weight_->toTensor(); }
  void replace_weight(at::Tensor weight) const { *weight_ = std::move(weight); }

  /// False for sparse and nested inputs, rare overloads, and calls that the operator would refuse.
  bool is_ordinary() const;
  /// Under autocast, that is not the input's.
  at::ScalarType result_dtype() const;
  /// The call's result, given the product of its input and its weight.
  at::Tensor completed(const at::Tensor& product) const;

 private:
  bool is_autocast() const;

  std::string_view op_;
  bool is_overload_;
  std::span<c10::IValue> arguments_;
  c10::IValue* weight_;
};

}  // namespace netfold::detail
