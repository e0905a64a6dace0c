#pragma once

#include <netfold/compression/config/config.h>
#include <netfold/compression/distributed/detail/ranks.h>
#include <netfold/runtime/network.h>

namespace netfold::detail {

/// Throws an Error on every rank, which names the first difference, unless all have the same
/// algorithms, graph and parameters.
void require_same_start(Ranks& ranks, const Network& net, const Config& config);

/// A builder that runs after all others and ends the conversation. It requires the same hooks on
/// all ranks, beyond those that `net` has now, and gives their tensors rank 0's values where an
/// operator that is not deterministic has made them differ.
std::shared_ptr<AlgorithmBuilder> make_agreement(std::shared_ptr<Ranks> ranks, const Network& net);

}  // namespace netfold::detail
