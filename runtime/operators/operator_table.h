#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/core/ivalue.h>
#include <netfold/graph/metatype.h>
#include <netfold/graph/work.h>
#include <netfold/runtime/operators/channel_rule.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace netfold {

/// One finished call, as the table's formulas see it. Formulas read shapes and scalars, never a
/// tensor's values, so that they work on the meta device.
struct OperatorCall {
  const c10::FunctionSchema& schema;
  c10::ArrayRef<c10::IValue> arguments;
  c10::ArrayRef<c10::IValue> results;

  /// The argument called `name` in the schema; None if this overload has no such argument.
  const c10::IValue& argument(std::string_view name) const;
};

/// A tensor argument that an integer runtime takes in quantized form. Biases, masks and indices are
/// not operands.
struct Operand {
  /// Its name in the schema. Overloads without that argument pass over the entry. For a list of
  /// tensors, every element is an operand.
  std::string argument;
  /// Set where the argument can be a weight. Gives the axis of output channels of the tensor that
  /// the call received there (`element` counts within a list), or nothing if that tensor is no
  /// weight operand after all, like the biases among an LSTM's parameters.
  std::function<std::optional<int64_t>(const OperatorCall& call, size_t element)> channel_axis;
};

/// Everything that netfold knows about an operator, for all its overloads and its in-place form.
struct OperatorInfo {
  Metatype metatype = Metatype::kUnknown;
  /// Those that are usually the weight come first.
  std::vector<Operand> operands;
  /// Tensor arguments of which only the shape, dtype or device is read, like `other` in `type_as`.
  std::vector<std::string> metadata_arguments;
  /// Unset for an operator whose work is not known: cost() then lists it as uncounted.
  std::function<Work(const OperatorCall&)> work;
  /// Optional: narrows `metatype` from the arguments, as for a depthwise convolution. The tracer
  /// itself narrows kProduct, because only it knows what is a weight.
  std::function<Metatype(const OperatorCall&)> subtype;
  /// How the axes of its tensors hang together. Without a rule, pruning leaves them all whole.
  ChannelRule channels;
};

/// The name that addresses use: "aten::add_" gives "add", "aten::__iand__" gives "__and__", and
/// "torchvision::nms" keeps its namespace.
std::string operator_name(const c10::FunctionSchema& schema);

/// Adds or replaces the entry for `name`, as operator_name spells it. It holds for graphs recorded
/// afterwards. Thread-safe.
void register_operator(const std::string& name, OperatorInfo info);

/// The entry for the schema's operator. One without an entry gets what its schema and tags prove
/// (a view, a pointwise operator, a factory), or else kUnknown. The reference stays valid for the
/// life of the process. Thread-safe.
const OperatorInfo& operator_info(const c10::FunctionSchema& schema);

/// Moves whenever register_operator is called, so that callers can keep what they looked up.
uint64_t operator_table_version();

}  // namespace netfold
