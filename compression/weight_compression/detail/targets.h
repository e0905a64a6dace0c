#pragma once

#include <netfold/compression/quantization/detail/layers.h>
#include <netfold/compression/weight_compression/detail/settings.h>

namespace netfold::detail {

/// A matrix that is to be packed.
struct PackingTarget {
  WeightId weight = kNoWeight;
  /// That weight's key.
  std::string name;
  /// As earlier hooks leave it, with a row for each output. It may share the model's memory.
  at::Tensor matrix;
  /// The ports that take it, and those that take the inputs which it multiplies.
  std::vector<PortId> readers = {};
  std::vector<PortId> inputs = {};
  /// It is an embedding table, or an output layer with a row for each row of one.
  bool is_vocabulary = false;
  PackingFormat format = {};
};

struct PackingTargets {
  std::vector<PackingTarget> packed;
  /// The other layers within reach, each with the reason.
  std::vector<AlgorithmStatistics::Row> in_float;
};

/// Runs the network's examples to see the matrices. Throws an Error if there is none, or if one is
/// not finite or is rounded already.
PackingTargets find_packing_targets(const Network& net, const PackingSettings& settings);

}  // namespace netfold::detail
