#pragma once

#include <netfold/compression/detail/algorithm_setup.h>

namespace netfold::detail {

/// Places, calibrates and installs trainable quantizers.
std::shared_ptr<AlgorithmBuilder> make_quantization(const AlgorithmSetup& setup);

}  // namespace netfold::detail
