#pragma once

#include <ATen/core/function_schema.h>
#include <netfold/runtime/hooks/hook.h>

#include <span>

namespace netfold {

/// A hook on a whole call, where others see one tensor. Install it at any `operator_pre` point of
/// an operator that gives one tensor and writes none; it runs after that operator's other pre
/// hooks.
class CallHook : public Hook {
 public:
  /// May change any argument. A defined result stands for the operator's, which then does not run.
  virtual at::Tensor rewrite(const c10::FunctionSchema& schema,
                             std::span<c10::IValue> arguments) = 0;

  /// True if the operator's work was moved into the producer of its first input. The network then
  /// refuses any path on which one of the two runs without the other.
  virtual bool absorbed() const { return false; }

  at::Tensor forward(const at::Tensor& /*tensor*/) final { return {}; }
};

}  // namespace netfold
