#pragma once

#include <netfold/runtime/detail/tracer.h>

namespace netfold::detail {

/// What is left of a released weight: one NaN, seen in the weight's shape, so that whatever still
/// reads it gives no plausible result.
at::Tensor placeholder(at::IntArrayRef sizes, const at::TensorOptions& options);
bool is_released(const at::Tensor& weight);
/// Frees the weight's memory. It stays the same tensor.
void release(const at::Tensor& weight);

/// The parameters that only PackedHooks read, each of them whole.
std::vector<WeightId> replaced_weights(const Snapshot& snapshot);

}  // namespace netfold::detail
