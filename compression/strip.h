#pragma once

#include <netfold/runtime/network.h>

#include <map>

namespace netfold {

/// Copies of the model's parameters and buffers under their own keys, with the hooks on them
/// applied: masks, rounding, adapted statistics and corrected biases. What hooks do to activations
/// has no place in them. The network and the model stay as they are.
///
/// Throws an Error for a hook on a weight that is computed from parameters, and so has no key.
std::map<std::string, at::Tensor> strip(const Network& net);

}  // namespace netfold
