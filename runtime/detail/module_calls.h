#pragma once

#include <ATen/core/Tensor.h>
#include <absl/functional/function_ref.h>

#include <string>

/// How a front end announces module calls to every frame that is active on this thread.
namespace netfold::detail {

/// Returns false, and needs no leave_scope, if nothing is active. `class_name` is asked for only if
/// the module is not registered.
bool enter_module(const void* handle, absl::FunctionRef<std::string()> class_name);
void leave_scope();

enum class Side : uint8_t { kInput, kOutput };

/// Both are about the module that was entered last.
bool module_has_hooks(Side side);
at::Tensor run_module_hooks(Side side, at::Tensor tensor);

}  // namespace netfold::detail
