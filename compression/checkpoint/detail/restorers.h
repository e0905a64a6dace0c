#pragma once

#include <netfold/compression/checkpoint/restored.h>

namespace netfold::detail {

/// The hook or the algorithm that `saved` describes. Throws an Error for an unknown type.
std::shared_ptr<Hook> restore_hook(const std::string& type, const Restored& saved);
/// `net` has its graph and all its hooks by then. The result must not keep `net`.
std::shared_ptr<Algorithm> restore_algorithm(const std::string& type, const Restored& saved,
                                             const Network& net);

}  // namespace netfold::detail
