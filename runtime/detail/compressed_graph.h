#pragma once

#include <netfold/runtime/detail/tracer.h>

namespace netfold::detail {

/// The graph with a node for each hook, named after it. The model's nodes keep their ids.
Graph compressed_graph(const Snapshot& snapshot);

}  // namespace netfold::detail
