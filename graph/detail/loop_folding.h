#pragma once

#include <netfold/graph/detail/call_classes.h>
#include <netfold/graph/detail/trace.h>

namespace netfold::detail {

/// Puts the calls that are the same step in different passes of a loop into one class. Marked loops
/// always fold; others only if `automatic`.
CallClasses fold_loops(const Trace& trace, bool automatic);

}  // namespace netfold::detail
