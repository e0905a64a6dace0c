#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <netfold/runtime/operators/operator_table.h>

#include <optional>
#include <string>
#include <vector>

namespace netfold::detail {

/// A schema argument that holds a tensor, an optional tensor or a list of them.
struct TensorArgument {
  int32_t index = 0;
  bool written = false;
  bool metadata_only = false;
  const Operand* operand = nullptr;
  /// Among the arguments that receive weights, the one of lowest rank identifies the call.
  int32_t weight_rank = 0;
};

/// An overload's schema and table entry, digested once so that a call needs no string.
struct Operator {
  static constexpr int32_t kNotAWeightPort = 1000;

  c10::OperatorHandle handle;
  const OperatorInfo* info = nullptr;
  std::string name = {};
  uint64_t name_hash = 0;
  size_t argument_count = 0;
  size_t result_count = 0;
  std::vector<TensorArgument> tensors = {};
  bool transparent = false;
  /// It neither takes nor gives a tensor, so it is no part of the graph.
  bool ignored = false;
  bool writes = false;
  /// It gives one tensor and writes nothing, not even a buffer.
  bool plain = false;
  /// It is in-place, but changes only shape or flags, like `unsqueeze_`.
  bool writes_metadata = false;
  /// `select` and `unbind`, which pick single weights out of a stack.
  bool picks = false;
  /// The flag that lets a normalisation update buffers without its schema saying so; or -1.
  int32_t updates_buffers_if = -1;
  /// For an in-place operator, the overload that takes the same arguments and writes nothing.
  std::optional<c10::OperatorHandle> out_of_place = std::nullopt;
  /// Runs a fused operator as its parts, and returns false if it cannot.
  bool (*decompose)(c10::Stack& stack) = nullptr;
};

/// The reference stays valid for the life of the process.
const Operator& digest(const c10::OperatorHandle& handle);

}  // namespace netfold::detail
