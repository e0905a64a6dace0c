#pragma once

#include <netfold/compression/capture/value_dependence.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>

namespace netfold {

/// The dimensions of one input that may have any size later. Negative ones count from the end.
struct InputAxes {
  std::optional<int64_t> batch = 0;
  std::optional<int64_t> sequence = std::nullopt;
};

/// Which sizes of the example stay dynamic. All the others are fixed.
struct DynamicAxes {
  /// They hold for the first input that has them, and for each other input of the same size there.
  std::optional<int64_t> batch = 0;
  std::optional<int64_t> sequence = std::nullopt;
  /// For inputs that differ, by name.
  std::map<std::string, InputAxes> inputs = {};
};

}  // namespace netfold
