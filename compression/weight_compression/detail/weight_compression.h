#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/detail/algorithm_setup.h>

namespace netfold::detail {

std::shared_ptr<AlgorithmBuilder> make_weight_compression(const AlgorithmSetup& setup);
std::shared_ptr<Algorithm> restore_weight_compression(const Restored& saved, const Network& net);

}  // namespace netfold::detail
