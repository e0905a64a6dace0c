#pragma once

#include <netfold/runtime/detail/arguments.h>

namespace netfold::detail {

/// Sees every call of a session with the tensors that the model itself passes and receives, so
/// outside the hooks. Tracing is suspended while it runs.
class CallObserver {
 public:
  CallObserver() = default;
  CallObserver(const CallObserver&) = delete;
  CallObserver& operator=(const CallObserver&) = delete;
  virtual ~CallObserver() = default;

  /// `node` may be kNoNode. It may change those of `values` that hold no tensor.
  virtual void before(const Operator& /*op*/, NodeId /*node*/, const Arguments& /*arguments*/,
                      std::span<c10::IValue> /*values*/) {}
  virtual void after(const Operator& /*op*/, c10::ArrayRef<c10::IValue> /*results*/) {}
  /// Returns what the model is to get for this input.
  virtual at::Tensor input(const at::Tensor& tensor) { return tensor; }
  virtual void output(const at::Tensor& /*tensor*/) {}
  /// A module's hook has put `replacement` in the place of `original`.
  virtual void replaced(const at::Tensor& /*original*/, const at::Tensor& /*replacement*/) {}
};

}  // namespace netfold::detail
