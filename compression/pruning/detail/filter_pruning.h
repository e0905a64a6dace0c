#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/detail/algorithm_setup.h>

namespace netfold::detail {

/// Masks the least important channels and heads, more of them as the schedule goes on.
std::shared_ptr<AlgorithmBuilder> make_filter_pruning(const AlgorithmSetup& setup);
std::shared_ptr<Algorithm> restore_filter_pruning(const Restored& saved, const Network& net);

}  // namespace netfold::detail
