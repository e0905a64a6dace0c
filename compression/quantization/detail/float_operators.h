#pragma once

#include <netfold/compression/quantization/detail/placement.h>

#include <set>

namespace netfold::detail {

/// Why the node stays in float, wholly or in part. Empty if it does not, or if it has no weight.
/// `rounded` holds every port that has a quantizer.
std::string float_reason(const Graph& graph, const Node& node, const QuantizationSettings& settings,
                         const std::set<PortId>& rounded);

}  // namespace netfold::detail
