#pragma once

#include <netfold/graph/detail/hash.h>
#include <netfold/graph/node.h>

#include <span>

namespace netfold::detail {

inline constexpr NodeId kNoNode = -1;

/// Where a tensor comes from: one output of a node or, inside a Trace, of a call.
struct Value {
  /// Not made during this forward.
  static constexpr NodeId kExternal = -1;
  /// A parameter or buffer itself; `output` is its WeightId.
  static constexpr NodeId kWeight = -2;
  /// Made by a call that matched no node; `output` tells the Matcher which.
  static constexpr NodeId kUnseen = -3;

  NodeId node = kExternal;
  int32_t output = 0;

  bool is_node() const { return node >= 0; }
  uint64_t bits() const {
    return uint64_t{static_cast<uint32_t>(node)} << 32U | static_cast<uint32_t>(output);
  }
  bool operator==(const Value&) const = default;
};

/// What the Matcher needs to know of a tensor.
struct Origin {
  Value producer;
  /// The producer when views, casts and dropout are looked through.
  Value source;

  bool operator==(const Origin&) const = default;
};

struct CallInput {
  Origin origin;
  int32_t port = 0;
  /// The index of the call that made it, or -1.
  int32_t call = -1;
  std::span<const int64_t> shape;
};

/// An operator call that is about to run.
struct Call {
  /// Stands for the operator's name and the innermost scope that is known exactly.
  uint64_t key = 0;
  /// Stands for the weight that the call reads; 0 if it reads none.
  uint64_t anchor = 0;
  /// No port has the same producer twice.
  std::span<const CallInput> inputs;
  bool transparent = false;
  /// It lies in no module but the root.
  bool at_root = false;

  /// Equal for calls with the same scope, operator, weight and inputs.
  uint64_t signature() const {
    uint64_t signature = key ^ anchor;
    for (const CallInput& input : inputs) {
      signature = mix(signature + static_cast<uint64_t>(input.port), input.origin.producer.bits());
    }
    return signature;
  }
};

}  // namespace netfold::detail
