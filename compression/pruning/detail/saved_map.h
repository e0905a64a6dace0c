#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/pruning/detail/channel_map.h>
#include <netfold/graph/graph.h>

namespace netfold::detail {

/// All but the readers. A loaded network may have no example to be analysed on.
Fields save_map(const ChannelMap& map, const Graph& graph);
ChannelMap restore_map(const Restored& saved, const Graph& graph);

}  // namespace netfold::detail
