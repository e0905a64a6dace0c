#pragma once

#include <netfold/compression/quantization/detail/placement.h>

namespace netfold::detail {

/// Fills in how each placement's range is found and whether it may be smoothed: as the settings say
/// or, where they are silent, as suits the graph.
void choose_ranges(const Graph& graph, const QuantizationSettings& settings,
                   std::span<Placement> placements);

}  // namespace netfold::detail
