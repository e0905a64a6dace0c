#pragma once

#include <netfold/compression/config/config.h>
#include <netfold/compression/distributed/detail/shard.h>
#include <netfold/runtime/network.h>

namespace netfold::detail {

/// A builder that runs after all others and estimates each batch norm's statistics anew, on the
/// largest `num_bn_adaptation_samples` of the configuration. Null if no algorithm asks for it.
std::shared_ptr<AlgorithmBuilder> make_batch_norm_adaptation(const Config& config,
                                                             const Shard& shard);

}  // namespace netfold::detail
