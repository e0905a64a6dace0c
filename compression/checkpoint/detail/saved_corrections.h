#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/graph/graph.h>
#include <netfold/runtime/detail/corrections.h>

namespace netfold::detail {

Fields saved_corrections(const Corrections& corrections);
Corrections restore_corrections(const Restored& saved, const Graph& graph);

}  // namespace netfold::detail
