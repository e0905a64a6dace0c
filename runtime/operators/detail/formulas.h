#pragma once

#include <ATen/core/Tensor.h>
#include <netfold/runtime/operators/operator_table.h>

#include <functional>
#include <optional>

/// Parts that cost formulas are built from.
///
/// MACs are exact. Pointwise work is by convention: a function of one or two numbers is one
/// operation, whether it is an addition or a GELU, and a compound operator is the sum of its steps.
/// Where the work depends on values, the formula says what it assumes.
namespace netfold::detail {

using Formula = std::function<Work(const OperatorCall&)>;
using ChannelAxis = decltype(Operand::channel_axis);

/// Maximum, subtraction, exponential, sum and division.
constexpr int64_t kSoftmaxFlops = 5;

/// The elements of a tensor, or of the largest tensor of a list. 0 for anything else.
int64_t elements(const c10::IValue& value);

/// The elements of the largest of `values`.
int64_t most_elements(c10::ArrayRef<c10::IValue> values);

/// An int or a SymInt; nothing for any other value.
std::optional<int64_t> integer(const c10::IValue& value);

/// True only for the boolean true, so that an absent argument is false.
bool is_true(const c10::IValue& value);

/// For a convolution, in any spelling.
bool is_transposed(const OperatorCall& call);

/// The product of the sizes from `first` on.
int64_t trailing_elements(const at::Tensor& tensor, int64_t first);

/// The smallest k for which 2^k is at least `count`; 0 for an empty count.
int64_t ceil_log2(int64_t count);

/// One addition for each element of the first result, if `bias` holds a tensor.
int64_t bias_flops(const OperatorCall& call, const c10::IValue& bias);

/// For operators that do no arithmetic.
Work no_work(const OperatorCall& call);

/// `flops` for each element of the first result.
Formula per_output(int64_t flops);

/// `flops` for each element of the first argument.
Formula per_input(int64_t flops);

/// `flops` for each element of the largest argument or result, for operators that broadcast their
/// arguments or may reduce their result.
Formula per_element(int64_t flops);

/// For a weight whose output channels always lie along `axis`.
ChannelAxis fixed_axis(int64_t axis);

}  // namespace netfold::detail
