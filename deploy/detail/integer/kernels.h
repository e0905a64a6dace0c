#pragma once

#include <netfold/deploy/detail/integer/simd.h>
#include <netfold/deploy/detail/integer/workspace.h>

namespace netfold::detail::flat {

/// Threaded operators on tensors of unsigned bytes. Their results lie in the workspace.

/// `divisors` is undefined, or has a value for each position of the last dimension. Returns an
/// undefined tensor if a value is NaN, which no byte stands for.
at::Tensor quantize(Workspace& workspace, const at::Tensor& floats, const at::Tensor& divisors,
                    const ByteGrid& grid);
at::Tensor dequantize(Workspace& workspace, const at::Tensor& bytes, const ByteGrid& grid);

struct Quantized {
  const at::Tensor& bytes;
  const ByteGrid& grid;
};

/// The two have one shape.
at::Tensor add(Workspace& workspace, Quantized a, Quantized b, const ByteGrid& grid);
/// `images` is [N, C, H, W], and `gates` is [N, C, 1, 1].
at::Tensor gate(Workspace& workspace, Quantized images, Quantized gates, const ByteGrid& grid);

/// Each pair is for the height and the width.
struct Pooling {
  std::vector<int64_t> kernel;
  std::vector<int64_t> stride;
  std::vector<int64_t> padding;
  bool ceil_mode = false;
};
at::Tensor max_pool(Workspace& workspace, const at::Tensor& images, const Pooling& pooling);
/// The mean of each channel of each image, as floats of the shape [N, C].
at::Tensor global_mean(Workspace& workspace, Quantized images);

/// How a convolution wants its input, apart from channels last.
struct Arrangement {
  /// Added on both sides of each spatial dimension, and filled with `fill`.
  std::vector<int64_t> padding;
  uint8_t fill = 0;
  /// Each channel appears this many times in a row.
  int64_t copies = 1;
  /// The channels that result. Those past the copies may hold anything.
  int64_t channels = 0;
};
/// Returns `images` itself if it is arranged so already.
at::Tensor arrange(Workspace& workspace, const at::Tensor& images, const Arrangement& arrangement);

}  // namespace netfold::detail::flat
