#pragma once

#include <netfold/compression/weight_compression/detail/packed_matrix.h>

namespace netfold::detail {

/// A packed matrix, laid out for LibTorch's int4 or int8 weight kernel on this CPU. Those kernels
/// are vectorised for bfloat16 alone, so inputs and results are rounded to that.
class PackedKernel {
 public:
  /// The kernels keep no panel of weights in the cache. For more input rows than this, it is
  /// faster to dequantize the matrix once.
  static constexpr int64_t kMostRows = 256;

  static bool suits(const PackedMatrix& matrix);
  explicit PackedKernel(const PackedMatrix& matrix);

  /// `x` times the transpose of PackedMatrix::dequantized, in the dtype of `x`.
  at::Tensor multiply(const at::Tensor& x) const;

 private:
  /// One call of the int4 kernel. Levels of 8 bits in groups take two, one for each half.
  struct Nibbles {
    at::Tensor codes;
    at::Tensor scales_and_zeros;
  };

  void lay_out_bytes(const PackedMatrix& matrix);
  void lay_out_nibbles(const PackedMatrix& matrix);

  int64_t rows_;
  int64_t padded_columns_ = 0;
  /// For the int8 kernel, which has no zero points: `zeros_` is what they take from each row.
  at::Tensor bytes_;
  at::Tensor scales_;
  at::Tensor zeros_;
  std::vector<Nibbles> nibbles_;
  int64_t group_size_ = 0;
};

}  // namespace netfold::detail
