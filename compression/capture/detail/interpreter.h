#pragma once

#include <c10/core/InferenceMode.h>
#include <netfold/compression/capture/detail/flat_program.h>
#include <netfold/runtime/suspend_tracing.h>

namespace netfold::detail::flat {

/// Keeps tracing, autograd and autocast away from a program's operators.
class PlainExecution {
 private:
  SuspendTracing untraced_;
  at::NoGradGuard no_grad_;
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
};

/// Sees a value when it has been computed.
using Observer = std::function<void(ValueId, const at::Tensor&)>;

/// The dynamic sizes of these inputs. Throws an Error if the program does not cover them.
Sizes check_inputs(const FlatProgram& program, std::span<const at::Tensor> inputs);

/// Runs one step on LibTorch's own operators, and checks its results against the program.
std::vector<at::Tensor> run_step(const FlatProgram& program, const Step& step, Sizes sizes,
                                 c10::function_ref<const at::Tensor&(ValueId)> tensor_of);

/// Throws an Error if the step's result has another shape than the program expects.
void check_result(const Step& step, const Value& expected, const at::Tensor& result, Sizes sizes);

/// Runs every step that way, with integers only simulated.
std::vector<at::Tensor> interpret(const FlatProgram& program, std::span<const at::Tensor> inputs,
                                  const Observer& observer = nullptr);

/// "float32[batch, 3]".
std::string describe(const Value& value);

}  // namespace netfold::detail::flat
