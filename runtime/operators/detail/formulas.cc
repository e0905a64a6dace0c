#include <c10/util/accumulate.h>
#include <netfold/runtime/operators/detail/formulas.h>

#include <algorithm>
#include <bit>

namespace netfold::detail {

int64_t elements(const c10::IValue& value) {
  if (value.isTensor()) {
    return value.toTensor().defined() ? value.toTensor().numel() : 0;
  }
  return value.isList() ? most_elements(value.toListRef()) : 0;
}

int64_t most_elements(c10::ArrayRef<c10::IValue> values) {
  int64_t most = 0;
  for (const auto& value : values) {
    most = std::max(most, elements(value));
  }
  return most;
}

std::optional<int64_t> integer(const c10::IValue& value) {
  if (value.isInt()) {
    return value.toInt();
  }
  return value.isSymInt() ? value.toSymInt().maybe_as_int() : std::nullopt;
}

bool is_true(const c10::IValue& value) { return value.isBool() && value.toBool(); }

bool is_transposed(const OperatorCall& call) {
  return is_true(call.argument("transposed")) || call.schema.name().contains("transpose");
}

int64_t trailing_elements(const at::Tensor& tensor, int64_t first) {
  return c10::multiply_integers(tensor.sizes().slice(std::min(first, tensor.dim())));
}

int64_t ceil_log2(int64_t count) {
  return count <= 1 ? 0 : static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(count - 1)));
}

int64_t bias_flops(const OperatorCall& call, const c10::IValue& bias) {
  return elements(bias) > 0 ? elements(call.results[0]) : 0;
}

Work no_work(const OperatorCall& /*call*/) { return {}; }

Formula per_output(int64_t flops) {
  return [flops](const OperatorCall& call) {
    return Work{.pointwise_flops = flops * elements(call.results[0])};
  };
}

Formula per_input(int64_t flops) {
  return [flops](const OperatorCall& call) {
    return Work{.pointwise_flops = flops * elements(call.arguments[0])};
  };
}

Formula per_element(int64_t flops) {
  return [flops](const OperatorCall& call) {
    const int64_t count = std::max(most_elements(call.arguments), most_elements(call.results));
    return Work{.pointwise_flops = flops * count};
  };
}

ChannelAxis fixed_axis(int64_t axis) {
  return [axis](const OperatorCall& /*call*/, size_t /*element*/) { return std::optional(axis); };
}

}  // namespace netfold::detail
