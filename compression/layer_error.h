#pragma once

#include <netfold/runtime/network.h>

#include <optional>
#include <string>
#include <vector>

namespace netfold {

/// What a network's hooks do to one operator that applies a weight.
struct LayerError {
  std::string address;
  /// Unset where no hook rounds the tensor. Of several weights or inputs, the widest that is.
  std::optional<int> weight_bits;
  std::optional<int> input_bits;
  /// The share of its weights that hooks set to zero.
  double sparsity = 0;
  /// Its output's signal-to-noise ratio in decibels against the model without hooks, so the error
  /// of earlier layers is included. Infinite for equal outputs. Unset if there was nothing to
  /// compare, as on the meta device, or if an output is not finite.
  std::optional<double> snr_db;
};

/// Runs each recorded example in eval mode without and with the hooks, and compares the layers, in
/// the graph's order. The network stays as it is, but its hooks see the second run. The layers'
/// outputs for one example are in memory at once.
std::vector<LayerError> layer_errors(const Network& net);

}  // namespace netfold
