#pragma once

#include <netfold/graph/detail/call_classes.h>
#include <netfold/graph/detail/trace.h>

namespace netfold::detail {

/// Unites the weighted calls that are passes of one unmarked loop: a run of them that repeats back
/// to back, and in which some call depends on its own counterpart in the pass before.
void unite_looping_anchors(const Trace& trace, CallClasses& classes);

}  // namespace netfold::detail
