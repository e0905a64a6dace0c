#pragma once

#include <netfold/compression/blockwise/detail/tensor_cache.h>
#include <netfold/compression/detail/algorithm_setup.h>

namespace netfold::detail {

enum class PackingMethod : uint8_t { kNearest, kAwq, kGptq };

/// As the configuration spells it.
std::string_view to_string(PackingMethod method);

/// The grid that one matrix is rounded to.
struct PackingFormat {
  int bits = 4;
  /// How many inputs share a scale. At most the matrix's width.
  int64_t group_size = 128;
  bool symmetric = false;
};

/// A `weight_compression` section, checked.
class PackingSettings {
 public:
  explicit PackingSettings(const AlgorithmSetup& setup);

  /// For a matrix of this width that these nodes read. One with a row for each word of a vocabulary
  /// gets 8 bits unless an override says otherwise.
  PackingFormat format_for(std::span<const Node* const> readers, int64_t columns,
                           bool is_vocabulary) const;

  ConfigSection section;
  Reach reach;
  PackingMethod method;
  int64_t samples;
  /// The least share of each input's variance that GPTQ adds to the Hessian's diagonal.
  double damping;
  CacheOptions cache;

 private:
  std::vector<std::pair<Selector, ConfigSection>> overrides_;
};

}  // namespace netfold::detail
