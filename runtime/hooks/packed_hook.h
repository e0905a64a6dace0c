#pragma once

#include <netfold/graph/node.h>
#include <netfold/runtime/hooks/call_hook.h>

namespace netfold {

/// Computes a call from its own form of the weight at its port, and never reads that weight's
/// values.
class PackedHook : public CallHook {
 public:
  /// The weight that the hook computes with, in float32, laid out as `node` takes it.
  virtual at::Tensor unpacked(const Node& node) const = 0;
};

}  // namespace netfold
