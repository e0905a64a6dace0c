#pragma once

#include <absl/container/flat_hash_set.h>
#include <netfold/runtime/controller.h>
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
/// The points at which a hook would have no effect, because a PackedHook stands for the weight.
absl::flat_hash_set<std::string> packed_points(const Snapshot& snapshot);

/// Throws an Error if `next` would read in float a released weight that `last` does not.
void require_still_packed(const Snapshot& last, const Snapshot& next);
/// Throws an Error if one of `algorithms` has yet to change a hook at a packed point.
void require_finished_where_packed(const Snapshot& snapshot,
                                   const Controller::Algorithms& algorithms);

}  // namespace netfold::detail
