#pragma once

#include <netfold/compression/blockwise/detail/tensor_cache.h>

namespace netfold::detail {

/// The key `reconstruction`, checked.
struct ReconstructionOptions {
  explicit ReconstructionOptions(const ConfigSection& section);

  /// Steps of the optimizer for each block.
  int64_t iterations = 1000;
  /// A step takes items of the data until it has this many samples.
  int64_t batch_size = 4;
  int64_t samples = 1024;
  /// The chance that a value of an activation is left unrounded in a step.
  double drop_probability = 0.5;
  int64_t seed = 0;
  /// Finished blocks are kept in this folder and taken from it. Empty: they are not.
  std::filesystem::path resume_directory;
  CacheOptions cache;
};

}  // namespace netfold::detail
