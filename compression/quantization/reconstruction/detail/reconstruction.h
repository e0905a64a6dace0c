#pragma once

#include <netfold/compression/quantization/detail/installation.h>

namespace netfold::detail {

/// Tunes the rounding of the weights and the steps of the activations so that each block of `net`,
/// in turn, gives what it gives in float (BRECQ, Li and others, 2021). It changes the quantizers of
/// `installation` and adds to its commands, and returns a row for each block that it worked on.
std::vector<AlgorithmStatistics::Row> reconstruct(const Network& net, Installation& installation,
                                                  const ReconstructionOptions& options,
                                                  const Data& data);

}  // namespace netfold::detail
