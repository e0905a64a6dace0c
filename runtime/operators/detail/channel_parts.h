#pragma once

#include <netfold/runtime/operators/detail/builtin.h>

#include <vector>

/// Parts that channel rules are built from.
namespace netfold::detail {

/// Gives `rule` to each of the space-separated `names`, which have been declared.
void set_channels(OperatorEntries& entries, std::string_view names, const ChannelRule& rule);

inline const at::Tensor& first_input(const OperatorCall& call) {
  return call.arguments[0].toTensor();
}
inline const at::Tensor& first_result(const OperatorCall& call) {
  return call.results[0].toTensor();
}

/// The defined tensors among `values` and in their lists.
std::vector<at::Tensor> tensors_in(c10::ArrayRef<c10::IValue> values);

/// One integer or a list of them; empty for anything else.
std::vector<int64_t> integers(const c10::IValue& value);

/// The axes of the first input that the argument names, counted from the front. All of them, if it
/// is absent or empty.
std::vector<int64_t> named_dims(const OperatorCall& call, std::string_view argument);

/// Pairs the axes from the end, as broadcasting does.
void broadcast(const at::Tensor& from, const at::Tensor& to, Channels& channels);

/// Pairs the axes other than `dims`, which `to` may have or lack.
void same_except(const at::Tensor& from, const at::Tensor& to, c10::IntArrayRef dims,
                 Channels& channels);

/// Each element of the results comes from the elements in its own place.
void elementwise_channels(const OperatorCall& call, Channels& channels);

}  // namespace netfold::detail
