#pragma once

#include <cstdint>

namespace netfold {

/// The arithmetic that one or more operator calls do.
struct Work {
  /// Multiply-adds of contractions.
  int64_t macs = 0;
  /// Everything else: bias, normalisation, activation, pooling.
  int64_t pointwise_flops = 0;

  Work& operator+=(const Work& other) {
    macs += other.macs;
    pointwise_flops += other.pointwise_flops;
    return *this;
  }
  bool operator==(const Work&) const = default;
};

}  // namespace netfold
