#pragma once

#include <netfold/runtime/models/model.h>

namespace netfold::detail {

/// Adds `root` and all that it holds to the empty `tree`.
ModuleTree describe(const torch::nn::Module& root, ModuleTree tree);

/// Throws an Error that lists the nearest names if `tree`, which describes `root`, has no such
/// module.
std::shared_ptr<torch::nn::Module> find_submodule(const std::shared_ptr<torch::nn::Module>& root,
                                                  const ModuleTree& tree, const std::string& name);

/// Calls a model with an example's arguments, and passes its result through `forward.outputs_of`.
using NnCall = std::function<void(NumberedForward& forward, const Example& example)>;

std::shared_ptr<Model> nn_model(std::shared_ptr<torch::nn::Module> module, NnCall call);

}  // namespace netfold::detail
