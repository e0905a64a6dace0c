#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <functional>
#include <optional>
#include <ranges>
#include <tuple>

namespace netfold {

/// Gives the tensor to use in another's place.
using TensorMap = std::function<at::Tensor(const at::Tensor&)>;

namespace detail {

/// `value` with every tensor in it mapped. A container is rebuilt only if a tensor in it changes.
c10::IValue map_tensors(const c10::IValue& value, const TensorMap& map);

/// Gives a copy of each tensor without its history. A tensor that is given twice stays one tensor:
/// attention layers look at that.
TensorMap tensor_copier();

/// A type of the user's takes part by declaring, in its own namespace,
/// `void wrap_inputs(Type& value, const netfold::TensorMap& map)`.
template <typename T>
concept HasWrapInputs = requires(T& value, const TensorMap& map) { wrap_inputs(value, map); };

template <typename T>
constexpr bool holds_tensors() {
  if constexpr (std::same_as<T, at::Tensor> || std::same_as<T, c10::IValue> || HasWrapInputs<T>) {
    return true;
  } else if constexpr (requires { typename std::tuple_size<T>::type; }) {
    return []<size_t... I>(std::index_sequence<I...>) {
      return (holds_tensors<std::remove_cv_t<std::tuple_element_t<I, T>>>() || ...);
    }(std::make_index_sequence<std::tuple_size_v<T>>());
  } else if constexpr (
      requires(T& value) { value.has_value(), *value; } ||
      requires(T& value) { value.begin(), value.clear(); }) {
    if constexpr (requires { typename T::value_type; }) {
      return holds_tensors<typename T::value_type>();
    }
  }
  return false;
}

/// Maps the tensors in tensors, IValues, optionals, tuples, containers and the user's types.
template <typename T>
void map_in_place(T& value, const TensorMap& map) {
  if constexpr (std::is_const_v<T> || !holds_tensors<std::remove_cv_t<T>>()) {
    return;
  } else if constexpr (std::same_as<T, at::Tensor>) {
    value = map(value);
  } else if constexpr (std::same_as<T, c10::IValue>) {
    value = map_tensors(value, map);
  } else if constexpr (HasWrapInputs<T>) {
    wrap_inputs(value, map);
  } else if constexpr (requires { typename std::tuple_size<T>::type; }) {
    std::apply([&](auto&... items) { (map_in_place(items, map), ...); }, value);
  } else if constexpr (requires { value.has_value(); }) {
    if (value.has_value()) {
      map_in_place(*value, map);
    }
  } else {
    for (auto&& item : value) {
      map_in_place(item, map);
    }
  }
}

}  // namespace detail
}  // namespace netfold
