#pragma once

#include <netfold/runtime/models/model.h>

namespace netfold::detail {

/// A model that runs the code of `model` on `weights`, which has a tensor of any shape for each of
/// its parameters and buffers. Unless the front end can copy its modules, the two share them, and
/// with them their mode; the tensors are then exchanged on their way into each operator.
std::shared_ptr<Model> resized_model(const std::shared_ptr<Model>& model, const Weights& weights);

}  // namespace netfold::detail
