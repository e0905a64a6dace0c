#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/detail/algorithm_setup.h>

namespace netfold::detail {

/// Learns which weights to mask, under a loss that draws their share towards the schedule's level.
std::shared_ptr<AlgorithmBuilder> make_rb_sparsity(const AlgorithmSetup& setup);
std::shared_ptr<Algorithm> restore_rb_sparsity(const Restored& saved, const Network& net);

}  // namespace netfold::detail
