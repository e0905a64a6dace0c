#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/detail/algorithm_setup.h>

namespace netfold::detail {

/// Keeps the masks that the network has, or else the zeros that its weights have.
std::shared_ptr<AlgorithmBuilder> make_const_sparsity(const AlgorithmSetup& setup);
std::shared_ptr<Algorithm> restore_const_sparsity(const Restored& saved, const Network& net);

}  // namespace netfold::detail
