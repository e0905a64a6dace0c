#pragma once

#include <ATen/core/Tensor.h>

namespace netfold::detail {

/// The operator behind PackedMatrix::dequantized, as a flat program names it. Its arguments are
/// `codes`, `scales` in float32, `zero_points`, `bits`, `group_size` and `columns`.
inline constexpr const char* kUnpack = "netfold::unpack";

/// How many groups of `size` cover `count`. The last may be short.
constexpr int64_t groups_in(int64_t count, int64_t size) { return (count + size - 1) / size; }

/// Packs the last axis of int8 levels in [-2^(bits-1), 2^(bits-1)). Levels of 8 bits stay as they
/// are. Others are made unsigned and cut into planes of 4, or of 2 and 1, bits. A plane of n bytes
/// has column c in byte c % n, so that whole runs of columns unpack with one shift.
at::Tensor pack_levels(const at::Tensor& levels, int bits);
at::Tensor unpack_levels(const at::Tensor& codes, int bits, int64_t columns);
/// The length of a packed row.
int64_t packed_bytes(int64_t columns, int bits);

/// A matrix with a row for each output and a column for each input, whose entries are
///
///     (level - zero_point) * scale * factor + offset
struct PackedMatrix {
  int64_t rows() const { return codes.size(0); }
  /// The rows at `indices`, which may have any shape.
  PackedMatrix select(const at::Tensor& indices) const;
  /// (level - zero_point) * scale, in float32.
  at::Tensor dequantized() const;
  /// Applies the factors and offsets to such rows.
  at::Tensor restored(const at::Tensor& dequantized) const;

  int bits = 4;
  /// At most `columns`.
  int64_t group_size = 1;
  int64_t columns = 1;
  at::Tensor codes;
  /// For each row and group. Scales are bfloat16, as LibTorch's kernels take them; zero points
  /// int8.
  at::Tensor scales;
  at::Tensor zero_points;
  /// Float32 for each column, or undefined.
  at::Tensor factors = {};
  at::Tensor offsets = {};
};

}  // namespace netfold::detail
