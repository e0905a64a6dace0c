#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <netfold/compression/capture/detail/size.h>

#include <span>
#include <string>
#include <variant>
#include <vector>

namespace netfold::detail::flat {

/// A tensor of a flat program: its position in FlatProgram::values.
enum class ValueId : int32_t {};

/// Code that needs a plain number met one that follows a dynamic size.
struct DynamicArgument : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// One argument of a step. Dtypes and other enumerations are integers, as in the dispatcher.
struct Arg {
  using List = std::vector<Arg>;

  Arg() = default;
  Arg(std::same_as<bool> auto flag) : held(flag) {}
  Arg(std::signed_integral auto number) : held(Size(number)) {}
  Arg(at::ScalarType type) : held(Size(static_cast<int64_t>(type))) {}
  Arg(Size size) : held(size) {}
  Arg(double number) : held(number) {}
  Arg(std::string text) : held(std::move(text)) {}
  Arg(ValueId value) : held(value) {}
  template <typename T>
  Arg(const std::vector<T>& items) : held(List(items.begin(), items.end())) {}

  template <typename T>
  bool is() const {
    return std::holds_alternative<T>(held);
  }
  bool none() const { return is<std::monostate>(); }
  /// These throw a c10::Error if it holds something else, or a DynamicArgument.
  ValueId value() const;
  Size size() const;
  int64_t integer() const;
  double number() const;
  bool flag() const;
  const std::string& text() const;
  const List& list() const;
  std::vector<int64_t> integers() const;
  /// The integers, with a single one repeated `count` times.
  std::vector<int64_t> integers(size_t count) const;

  /// Calls `visit` with each T in it, at any depth.
  template <typename T>
  void for_each(const auto& visit) {
    walk<T>(*this, visit);
  }
  template <typename T>
  void for_each(const auto& visit) const {
    walk<T>(*this, visit);
  }
  bool operator==(const Arg& other) const { return held == other.held; }

  std::variant<std::monostate, bool, Size, double, std::string, ValueId, List> held;

 private:
  template <typename T>
  static void walk(auto& arg, const auto& visit) {
    if (auto* found = std::get_if<T>(&arg.held)) {
      visit(*found);
    } else if (auto* items = std::get_if<List>(&arg.held)) {
      for (auto& item : *items) {
        walk<T>(item, visit);
      }
    }
  }
};

/// Whether `name` is one of the words in `names`.
bool is_among(std::string_view name, std::string_view names);

/// One call of a dispatcher operator that writes nothing.
struct Step {
  /// `name` is as in "aten::add.Tensor". Arguments that are left out take their defaults.
  Step(const std::string& name, Arg::List args, std::string address = "");
  Step(const c10::OperatorHandle& op, Arg::List args, std::string address);

  /// Without `aten::` and the overload.
  std::string_view name() const;
  /// Whether its name is one of the words in `names`.
  bool is(std::string_view names) const { return is_among(name(), names); }
  /// The argument of that name in the schema; None if this overload has none.
  const Arg& operator[](std::string_view argument) const;
  /// The first argument and the first result.
  ValueId input() const { return args[0].value(); }
  ValueId result() const { return results[0]; }
  std::vector<ValueId> inputs() const;
  /// Its results differ from run to run.
  bool is_random() const;
  /// Its results depend on its tensors alone: not on chance, and not on a dynamic size.
  bool is_fixed() const;

  c10::OperatorHandle op;
  Arg::List args;
  /// One for each defined tensor that it returns.
  std::vector<ValueId> results;
  /// The model's call that it came from.
  std::string address;
};

/// An argument that holds no tensor, or whose tensors `value_of` names; nothing if it has a type
/// that a program cannot hold.
std::optional<Arg> to_arg(const c10::IValue& value,
                          c10::function_ref<ValueId(const at::Tensor&)> value_of);

/// Runs the step through the dispatcher. What it makes from nothing, it makes on `device`.
std::vector<at::Tensor> call(const Step& step, Sizes sizes, at::Device device,
                             c10::function_ref<const at::Tensor&(ValueId)> tensor_of);

/// The defined tensors among `values`, with lists flattened.
std::vector<at::Tensor> tensors_in(std::span<const c10::IValue> values);

}  // namespace netfold::detail::flat
