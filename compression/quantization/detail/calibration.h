#pragma once

#include <netfold/compression/quantization/detail/placement.h>

namespace netfold::detail {

struct Calibrated {
  Placement placement;
  /// Unset if the ports must stay in float.
  std::optional<Range> range;
  /// Why they must.
  std::string reason;
  at::Device device = at::kCPU;
};

/// Places quantizers and finds their ranges in one pass over `data`, recording in `net` the new
/// paths that it meets. Throws an Error for data that is missing, empty or not finite.
std::vector<Calibrated> calibrate(Network& net, const QuantizationSettings& settings,
                                  const Data& data);

}  // namespace netfold::detail
