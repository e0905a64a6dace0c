#pragma once

#include <ATen/core/Tensor.h>

namespace examples {

/// Labelled images, held in memory.
struct Dataset {
  /// Normalised floats: count, channels, height, width.
  at::Tensor images;
  /// One int64 class for each image.
  at::Tensor labels;

  int64_t size() const { return labels.size(0); }
};

}  // namespace examples
