#include <ATen/ops/_convert_weight_to_int4pack_for_cpu.h>
#include <ATen/ops/_weight_int4pack_mm_for_cpu.h>
#include <ATen/ops/_weight_int8pack_mm.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>
#include <netfold/compression/weight_compression/detail/packed_kernel.h>

namespace netfold::detail {
namespace {

/// The int4 kernel takes rows, and the int8 kernel columns, this many at a time. The latter loads
/// them from aligned addresses and checks neither.
constexpr int64_t kVector = 16;
/// The int4 kernel's groups are powers of two between these.
constexpr int64_t kSmallestGroup = 32;
constexpr int64_t kLargestGroup = 256;

int64_t rounded_up(int64_t count, int64_t step) { return groups_in(count, step) * step; }

at::Tensor padded(const at::Tensor& matrix, int64_t rows, int64_t columns) {
  return at::constant_pad_nd(matrix, {0, columns - matrix.size(1), 0, rows - matrix.size(0)})
      .contiguous();
}

}  // namespace

bool PackedKernel::suits(const PackedMatrix& matrix) {
  // The kernels index with int.
  const int64_t span =
      std::max(matrix.columns + kLargestGroup, kMostRows) * (matrix.rows() + kVector);
  return matrix.codes.is_cpu() && span < std::numeric_limits<int>::max() &&
         (matrix.group_size == matrix.columns || matrix.group_size % kSmallestGroup == 0);
}

PackedKernel::PackedKernel(const PackedMatrix& matrix) : rows_(matrix.rows()) {
  if (matrix.bits == 8 && matrix.group_size == matrix.columns) {
    lay_out_bytes(matrix);
  } else {
    lay_out_nibbles(matrix);
  }
}

void PackedKernel::lay_out_bytes(const PackedMatrix& matrix) {
  padded_columns_ = rounded_up(matrix.columns, kVector);
  const bool usable = padded_columns_ == matrix.columns && matrix.codes.is_contiguous() &&
                      reinterpret_cast<uintptr_t>(matrix.codes.const_data_ptr()) % kVector == 0;
  bytes_ = usable ? matrix.codes.detach() : padded(matrix.codes, rows_, padded_columns_);
  scales_ = matrix.scales.flatten().clone();
  if (matrix.zero_points.any().item<bool>()) {
    zeros_ = scales_.to(at::kFloat).mul(matrix.zero_points.flatten());
  }
}

void PackedKernel::lay_out_nibbles(const PackedMatrix& matrix) {
  // Groups are cut into the largest pieces that the kernel takes, so a short last one needs
  // hardly any padding.
  padded_columns_ = rounded_up(matrix.columns, kSmallestGroup);
  const bool one_group = matrix.group_size == matrix.columns;
  group_size_ =
      std::gcd(std::gcd(kLargestGroup, padded_columns_), one_group ? 0 : matrix.group_size);
  const at::Tensor groups =
      at::arange(0, padded_columns_, group_size_, at::kLong).floor_divide(matrix.group_size);
  const int64_t rows = rounded_up(rows_, kVector);
  const auto by_piece = [&](const at::Tensor& values) {
    return padded(values.index_select(1, groups), rows, groups.numel()).t();
  };
  const int half = 1 << (matrix.bits - 1);
  const at::Tensor levels =
      unpack_levels(matrix.codes, matrix.bits, matrix.columns).to(at::kInt).add_(half);
  const at::Tensor zero_points = matrix.zero_points.to(at::kInt).add_(half);
  for (int shift = 0; shift < matrix.bits; shift += 4) {
    const auto nibble = [&](const at::Tensor& x) {
      return x.bitwise_right_shift(shift).bitwise_and_(15);
    };
    // The kernel computes (nibble - 8) * scale + zero.
    const at::Tensor scales = matrix.scales.to(at::kFloat).mul(1 << shift);
    const at::Tensor zeros = nibble(zero_points).neg().add(8).mul(scales);
    nibbles_.push_back(
        {at::_convert_weight_to_int4pack_for_cpu(padded(nibble(levels), rows, padded_columns_), 1),
         at::stack({by_piece(scales), by_piece(zeros)}, 2).to(at::kBFloat16).contiguous()});
  }
}

at::Tensor PackedKernel::multiply(const at::Tensor& x) const {
  // Always a copy, which is aligned.
  at::Tensor input = x.to(at::kBFloat16, false, true, at::MemoryFormat::Contiguous);
  if (input.size(1) != padded_columns_) {
    input = padded(input, input.size(0), padded_columns_);
  }
  if (bytes_.defined()) {
    const at::Tensor product = at::_weight_int8pack_mm(input, bytes_, scales_);
    if (!zeros_.defined()) {
      return product.to(x.scalar_type());
    }
    return product.to(at::kFloat)
        .addr_(input.sum(1, false, at::kFloat), zeros_, 1, -1)
        .to(x.scalar_type());
  }
  at::Tensor sum;
  for (const auto& [codes, scales_and_zeros] : nibbles_) {
    at::Tensor part = at::_weight_int4pack_mm_for_cpu(input, codes, group_size_, scales_and_zeros);
    part =
        part.size(1) == rows_ ? part : part.narrow(1, 0, rows_).clone(at::MemoryFormat::Contiguous);
    sum = sum.defined() ? sum.add_(part) : part.to(x.scalar_type());
  }
  return sum;
}

}  // namespace netfold::detail
