#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/runtime/models/model.h>

namespace netfold::detail {

/// The shapes and dtypes of the examples, and none of their tensors' values. Leaves out those with
/// containers or objects among their arguments and those that are too large; and all, if that is
/// true of the first.
std::vector<Fields> saved_examples(const Model& model, const std::vector<Example>& examples);

/// Examples of those shapes: fixed random values in floating-point tensors, and ones in the others.
std::vector<Example> stand_in_examples(const std::vector<Restored>& saved, const Model& model,
                                       at::Device device);

}  // namespace netfold::detail
