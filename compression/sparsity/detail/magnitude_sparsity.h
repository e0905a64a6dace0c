#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/detail/algorithm_setup.h>

namespace netfold::detail {

/// Masks the smallest weights, more of them as the schedule goes on.
std::shared_ptr<AlgorithmBuilder> make_magnitude_sparsity(const AlgorithmSetup& setup);
std::shared_ptr<Algorithm> restore_magnitude_sparsity(const Restored& saved, const Network& net);

}  // namespace netfold::detail
