#pragma once

#include <netfold/compression/detail/algorithm_setup.h>

namespace netfold::detail {

/// Masks the smallest weights, more of them as the schedule goes on.
std::shared_ptr<AlgorithmBuilder> make_magnitude_sparsity(const AlgorithmSetup& setup);

}  // namespace netfold::detail
