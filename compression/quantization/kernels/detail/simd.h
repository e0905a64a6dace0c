#pragma once

#include <netfold/compression/quantization/kernels/detail/quantizer_view.h>
#include <netfold/compression/quantization/kernels/detail/tiling.h>

#include <atomic>

/// The vector kernels, each over one tile, on the best instruction set of the running CPU. Untyped
/// pointers are to whole tensors of the tile's type and layout.
namespace netfold::detail {

/// Where the backward pass writes. Each pointer is null if that gradient is not wanted.
struct GradientSinks {
  void* x = nullptr;
  /// Partial sums of grad * d(result) / d(scale).
  double* scale = nullptr;
  /// Partial sums of grad * d(result) / d(zero point).
  double* zero_point = nullptr;
};

/// Partial results, each already holding its reduction's identity.
struct SummarySinks {
  float* min;
  float* max;
  double* sum;
  double* sum_of_squares;
  /// Set if any element is infinite or NaN.
  std::atomic<bool>* non_finite;
};

void quantize_tile(const Tile& tile, const void* x, const QuantizerView& quantizer, void* result);

void differentiate_tile(const Tile& tile, const void* x, const void* grad,
                        const QuantizerView& quantizer, const GradientSinks& sinks);

void summarize_tile(const Tile& tile, const void* x, const SummarySinks& sinks);

}  // namespace netfold::detail
