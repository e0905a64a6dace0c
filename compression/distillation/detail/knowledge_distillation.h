#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/detail/algorithm_setup.h>

namespace netfold::detail {

/// Adds the distance from the uncompressed model's outputs to the loss.
std::shared_ptr<AlgorithmBuilder> make_knowledge_distillation(const AlgorithmSetup& setup);
std::shared_ptr<Algorithm> restore_knowledge_distillation(const Restored& saved,
                                                          const Network& net);

}  // namespace netfold::detail
