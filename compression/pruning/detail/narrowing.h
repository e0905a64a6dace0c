#pragma once

#include <netfold/compression/pruning/detail/analysis.h>

namespace netfold::detail {

/// A network with copies of the weights and hooks of `net`, all without the removed channels. Its
/// sizes are not corrected yet, and its graph still has the old shapes.
Network narrowed_copy(const Network& net, const Analysis& analysis, const Removed& removed);

}  // namespace netfold::detail
