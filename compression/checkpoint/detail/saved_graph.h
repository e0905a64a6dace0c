#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/runtime/detail/tracer.h>

namespace netfold::detail {

/// All that the recordings have taught: the graph, and what matches calls to its nodes.
Fields saved_graph(const Snapshot& snapshot);

/// Puts that into `snapshot`, which has its tree and comparators. Every index is checked.
void restore_graph(const Restored& saved, Snapshot& snapshot);

}  // namespace netfold::detail
