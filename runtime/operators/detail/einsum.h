#pragma once

#include <netfold/runtime/operators/operator_table.h>

#include <optional>

namespace netfold::detail {

/// The work of contracting the operands pair by pair, along the call's `path` or else from left to
/// right, as LibTorch does. A pair that sums over nothing is pointwise work.
Work einsum_work(const OperatorCall& call);

/// The last axis that operand `element` alone gives to the output; failing that, the last that it
/// shares with the output at all.
std::optional<int64_t> einsum_channel_axis(const OperatorCall& call, size_t element);

}  // namespace netfold::detail
