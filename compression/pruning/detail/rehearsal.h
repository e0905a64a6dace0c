#pragma once

#include <netfold/compression/pruning/detail/analysis.h>

namespace netfold::detail {

/// A fork without the hooks that round activations. A sum over fewer terms differs in its last
/// bits, which rounding would turn into whole steps.
Network without_rounding(const Network& net);

/// Repeats the analysis's runs on `shrunk`, a narrowed copy. It learns which of the sizes that the
/// model passes need correcting, and gives `shrunk` those corrections and its graph the new shapes.
/// Throws if a run fails, or if in eval mode it gives other outputs than the analysed one did.
void rehearse(const Network& shrunk, const Analysis& analysis, const Removed& removed);

}  // namespace netfold::detail
