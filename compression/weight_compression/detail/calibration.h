#pragma once

#include <netfold/compression/weight_compression/detail/moments.h>
#include <netfold/compression/weight_compression/detail/targets.h>

namespace netfold::detail {

/// Runs `data` through the network block by block, and calls `seen` for each of `targets` with the
/// moments of its inputs in the first block where it has any. Only one block's moments exist at a
/// time. Throws an Error for data that is empty, or gives inputs that are not finite.
void gather_moments(const Network& net, std::span<const PackingTarget* const> targets,
                    const PackingSettings& settings, const Data& data,
                    c10::function_ref<void(const PackingTarget&, const InputMoments&)> seen);

}  // namespace netfold::detail
