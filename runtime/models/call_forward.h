#pragma once

#include <c10/util/Type.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/models/model.h>

/// Calls a torch::nn module's `forward` with an example's untyped arguments.
namespace netfold::detail {

template <typename Result, typename Class, typename... Parameters>
std::tuple<std::decay_t<Parameters>...> parameters_of(Result (Class::*)(Parameters...));
template <typename Result, typename Class, typename... Parameters>
std::tuple<std::decay_t<Parameters>...> parameters_of(Result (Class::*)(Parameters...) const);

/// A `forward` that is overloaded or a template, like Sequential's, is tried with tensors.
template <typename Module>
auto forward_parameters() {
  if constexpr (requires { parameters_of(&Module::forward); }) {
    return std::type_identity<decltype(parameters_of(&Module::forward))>();
  } else {
    using T = at::Tensor;
    return std::type_identity<std::tuple<T, T, T, T>>();
  }
}

template <typename T>
T convert_argument(const c10::IValue& value, size_t index) {
  try {
    if constexpr (std::same_as<T, c10::IValue>) {
      return value;
    } else if constexpr (std::floating_point<T>) {
      return static_cast<T>(value.toScalar().toDouble());
    } else if constexpr (std::integral<T> && !std::same_as<T, bool>) {
      return static_cast<T>(value.toInt());
    } else if constexpr (requires(T& out) { out.has_value(), out.reset(); }) {
      return value.isNone() ? T() : T(convert_argument<typename T::value_type>(value, index));
    } else if constexpr (std::same_as<T, at::Tensor>) {
      return value.isNone() ? at::Tensor() : value.toTensor();
    } else if constexpr (std::same_as<T, bool> || (std::is_constructible_v<c10::IValue, T> &&
                                                   !std::is_trivially_copyable_v<T>)) {
      // That leaves out views such as ArrayRef, which would have nothing to point at.
      return value.to<T>();
    }
  } catch (const c10::Error&) {  // The next line says it better.
  }
  throw Error("wrap", "argument " + std::to_string(index) + " of the example is " +
                          value.tagKind() + ", but forward takes " + c10::demangle_type<T>() +
                          ". For a type of your own, give WrapOptions::forward_fn.");
}

template <typename Module, typename Parameters, size_t... I>
bool try_forward(Module& module, NumberedForward& forward, const Example& example,
                 std::index_sequence<I...> /*count*/) {
  if constexpr (requires {
                  module.forward(std::declval<std::tuple_element_t<I, Parameters>&>()...);
                }) {
    if (example.args.size() == sizeof...(I)) {
      std::tuple arguments{
          convert_argument<std::tuple_element_t<I, Parameters>>(example.args[I], I)...};
      forward.outputs_of([&] { return module.forward(std::get<I>(arguments)...); });
      return true;
    }
  }
  return false;
}

template <typename Module>
void call_forward(Module& module, NumberedForward& forward, const Example& example) {
  using Parameters = typename decltype(forward_parameters<Module>())::type;
  // Default arguments are not part of a signature, so each count is tried.
  const bool called = [&]<size_t... Count>(std::index_sequence<Count...>) {
    return (try_forward<Module, Parameters>(module, forward, example,
                                            std::make_index_sequence<Count + 1>()) ||
            ...);
  }(std::make_index_sequence<std::tuple_size_v<Parameters>>());
  if (!called) {
    throw Error("wrap", "the model's forward cannot be called with the example's " +
                            std::to_string(example.args.size()) +
                            " arguments. If one call will not do, give WrapOptions::forward_fn.");
  }
}

}  // namespace netfold::detail
