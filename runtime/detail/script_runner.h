#pragma once

#include <netfold/runtime/module_tree.h>
#include <torch/csrc/jit/api/module.h>

namespace netfold::detail {

/// Adds a TorchScript module and all that it holds below `parent`.
void describe_script(ModuleTree& tree, ModuleId parent, const std::string& field,
                     const torch::jit::Module& module);

/// Returns a function that puts back every attribute of the module and its submodules, modes
/// included.
std::function<void()> save_script_state(const torch::jit::Module& module);

/// Runs a method on `stack`, which holds the module and every argument, and announces each module
/// call in it.
///
/// It interprets a copy of the method's own code. LibTorch's executor would rewrite and fuse
/// operators as it warms up, and would show scopes only as strings.
c10::IValue run_script(const torch::jit::Module& module, const std::string& method,
                       torch::jit::Stack stack);

}  // namespace netfold::detail
