#pragma once

#include <netfold/compression/capture/detail/flat_program.h>
#include <netfold/runtime/detail/operator.h>

namespace netfold::detail::flat {

/// True if the call's one result has the values, shape and dtype of its first argument at any size.
bool is_identity(const Operator& op, const Step& step, const Value& input, const Value& result);

/// LibTorch has dozens of ways to reshape, permute, split, cast and fill. This gives the call as
/// `reshape`, `expand`, `permute`, `slice`, `select`, `to` or `full`, with one step for each result
/// and sizes taken from the results; or no steps if it is none of these.
std::vector<Step> respell(const Operator& op, const Step& step, const Value& input,
                          std::span<const Value> results);

}  // namespace netfold::detail::flat
