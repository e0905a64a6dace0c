#pragma once

#include <absl/container/inlined_vector.h>
#include <netfold/runtime/detail/operator.h>
#include <netfold/runtime/detail/tensor_table.h>

#include <span>

namespace netfold::detail {

/// A place on the dispatcher's stack that holds a tensor, directly or in a list.
struct Slot {
  c10::IValue* value = nullptr;
  /// Its index in the list, or -1.
  int32_t element = -1;

  const at::Tensor& tensor() const {
    return element < 0 ? value->toTensor() : value->toListRef()[element].toTensor();
  }
  /// Never writes into a list, which the caller may still hold, unless it is the only holder.
  void replace(at::Tensor tensor) const;
};

/// A tensor whose values a call reads or writes.
struct Argument {
  Slot slot;
  const TensorArgument* declared = nullptr;
  TensorInfo info;
  /// See Port.
  int32_t port = 0;
  /// Its port if no list elements shared theirs, and that of its list's first element or -1.
  int32_t position = 0;
  int32_t list = -1;
};

/// The tensors of the call that is being intercepted. Reused from call to call.
class Arguments {
 public:
  /// Reads the operator's arguments from the top of the stack.
  void gather(const Operator& op, c10::Stack& stack, TensorTable& tensors, const ModuleTree& tree,
              bool with_shapes);

  std::span<const Argument> all() const { return arguments_; }
  std::span<const CallInput> inputs() const { return inputs_; }
  /// See Call::anchor.
  uint64_t anchor() const { return anchor_; }
  /// The argument that says best which weight the call reads, or null.
  const Argument* weight() const { return weight_ < 0 ? nullptr : &arguments_[weight_]; }
  /// There is a weight among them, and nothing else.
  bool only_weights() const { return weight_ >= 0 && activations_ == 0; }
  bool reads_stored_weight() const { return reads_stored_weight_; }

 private:
  void gather_list(c10::IValue& value, const TensorArgument& declared, TensorTable& tensors,
                   const ModuleTree& tree);
  void add(const Argument& argument, bool new_port);
  void choose_weight();

  std::vector<Argument> arguments_;
  std::vector<CallInput> inputs_;
  int32_t positions_ = 0;
  int32_t ports_ = 0;
  int32_t activations_ = 0;
  int32_t weight_ = -1;
  uint64_t anchor_ = 0;
  bool reads_stored_weight_ = false;
  bool with_shapes_ = false;
};

/// The defined tensors among the top `count` values of the stack.
absl::InlinedVector<Slot, 4> result_slots(c10::Stack& stack, size_t count);

/// Empty for a tensor without plain sizes, such as a nested one.
std::span<const int64_t> shape_of(const at::Tensor& tensor);

}  // namespace netfold::detail
