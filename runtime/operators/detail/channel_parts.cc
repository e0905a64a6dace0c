#include <netfold/runtime/operators/detail/channel_parts.h>
#include <netfold/runtime/operators/detail/formulas.h>

#include <numeric>
#include <sstream>

namespace netfold::detail {

void set_channels(OperatorEntries& entries, std::string_view names, const ChannelRule& rule) {
  std::istringstream words{std::string(names)};
  for (std::string name; words >> name;) {
    TORCH_INTERNAL_ASSERT(entries.contains(name), "operator ", name, " is not declared");
    entries[name].channels = rule;
  }
}

std::vector<at::Tensor> tensors_in(c10::ArrayRef<c10::IValue> values) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& value : values) {
    for (const c10::IValue& item : value.isList() ? value.toListRef() : c10::ArrayRef(value)) {
      if (item.isTensor() && item.toTensor().defined()) {
        tensors.push_back(item.toTensor());
      }
    }
  }
  return tensors;
}

std::vector<int64_t> integers(const c10::IValue& value) {
  std::vector<int64_t> numbers;
  for (const c10::IValue& item : value.isList() ? value.toListRef() : c10::ArrayRef(value)) {
    if (const auto number = integer(item)) {
      numbers.push_back(*number);
    }
  }
  return numbers;
}

std::vector<int64_t> named_dims(const OperatorCall& call, std::string_view argument) {
  const int64_t rank = first_input(call).dim();
  std::vector<int64_t> dims = integers(call.argument(argument));
  if (dims.empty() || rank == 0) {
    dims.resize(rank);
    std::iota(dims.begin(), dims.end(), 0);
  }
  for (int64_t& dim : dims) {
    dim += dim < 0 ? rank : 0;
  }
  return dims;
}

void broadcast(const at::Tensor& from, const at::Tensor& to, Channels& channels) {
  for (int64_t dim = -std::min(from.dim(), to.dim()); dim < 0; ++dim) {
    channels.same(channels.axis(from, dim), channels.axis(to, dim));
  }
}

void same_except(const at::Tensor& from, const at::Tensor& to, c10::IntArrayRef dims,
                 Channels& channels) {
  const bool dropped = to.dim() < from.dim();
  for (int64_t dim = 0, other = 0; dim < from.dim() && other < to.dim(); ++dim) {
    const bool excepted = std::ranges::contains(dims, dim);
    if (!excepted) {
      channels.same(channels.axis(from, dim), channels.axis(to, other));
    }
    other += excepted && dropped ? 0 : 1;
  }
}

void elementwise_channels(const OperatorCall& call, Channels& channels) {
  // With one argument, `where` gives a list of indices.
  if (call.results.empty() || !call.results[0].isTensor()) {
    return;
  }
  for (const at::Tensor& result : tensors_in(call.results)) {
    for (const at::Tensor& argument : tensors_in(call.arguments)) {
      broadcast(argument, result, channels);
    }
  }
}

}  // namespace netfold::detail
