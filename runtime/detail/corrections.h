#pragma once

#include <ATen/core/function_schema.h>
#include <absl/container/flat_hash_map.h>
#include <netfold/graph/node.h>

#include <span>

namespace netfold::detail {

/// Puts right one integer that a model's code passes for tensors which have since become smaller.
struct Correction {
  std::string argument;
  /// Its place in a list; -1 for an argument that is one integer.
  int64_t element = -1;
  /// Pairs of what the model was seen to pass and what the operator needs. Any other value is
  /// scaled as the first was, since it can only be that one times a batch size or a length.
  std::vector<std::pair<int64_t, int64_t>> values;
};

/// `x[:, :n]`. LibTorch makes that an `alias` once the axis has no more than n channels.
struct LeadingSlice {
  int64_t dim = 0;
  /// The axis's length, and how much of it the model means.
  int64_t length = 0;
  int64_t end = 0;
};

/// What a shrunk model's calls need.
struct Corrections {
  absl::flat_hash_map<NodeId, std::vector<Correction>> sizes;
  /// By the node of the call before the slice.
  absl::flat_hash_map<NodeId, LeadingSlice> slices;
};

/// One integer among a call's arguments, if the call has it.
std::optional<int64_t> read_integer(const c10::FunctionSchema& schema,
                                    std::span<const c10::IValue> arguments,
                                    std::string_view argument, int64_t element);
/// The call must have it. A list that the caller holds is left alone.
void write_integer(const c10::FunctionSchema& schema, std::span<c10::IValue> arguments,
                   std::string_view argument, int64_t element, int64_t value);

void correct(const std::vector<Correction>& corrections, const c10::FunctionSchema& schema,
             std::span<c10::IValue> arguments);

}  // namespace netfold::detail
