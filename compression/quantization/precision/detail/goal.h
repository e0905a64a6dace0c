#pragma once

#include <netfold/compression/config/section.h>

namespace netfold::detail {

/// The key `accuracy_aware`, checked.
struct PrecisionGoal {
  enum class Kind : uint8_t { kDrop, kBytes, kBitOperations };

  /// Takes the algorithm's whole section.
  PrecisionGoal(const ConfigSection& quantization, bool has_metric);

  /// The key that gave the limit.
  const char* key() const;

  Kind kind = Kind::kDrop;
  double limit = 0;
  /// The drop is a share of the float metric.
  bool relative = false;
  /// The share of the allowed drop that the search leaves unused, for data that it does not see.
  double margin = 0.5;
  /// The widths that a layer may be raised to, in rising order.
  std::vector<int> bits;
  bool allow_float = true;
  /// Layers are ranked on this many samples.
  int64_t samples = 32;
};

}  // namespace netfold::detail
