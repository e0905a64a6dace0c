#include <ATen/ops/cat.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/embedding.h>
#include <netfold/compression/weight_compression/detail/packed_matrix.h>
#include <torch/library.h>

namespace netfold::detail {
namespace {

constexpr int kByte = 8;

/// The widths of the planes, from the lowest bits up.
std::vector<int> planes_of(int bits) { return bits == 3 ? std::vector{2, 1} : std::vector{bits}; }

int64_t plane_bytes(int64_t columns, int width) { return groups_in(columns, kByte / width); }

at::Tensor unpack(const at::Tensor& codes, const at::Tensor& scales, const at::Tensor& zero_points,
                  int64_t bits, int64_t group_size, int64_t columns) {
  at::Tensor values = unpack_levels(codes, static_cast<int>(bits), columns).to(at::kFloat);
  const at::Tensor zeros = zero_points.to(at::kFloat);
  const auto scale_groups = [&](int64_t first, int64_t count, int64_t size) {
    if (count > 0 && size > 0) {
      values.narrow(-1, first * group_size, count * size)
          .unflatten(-1, {count, size})
          .sub_(zeros.narrow(-1, first, count).unsqueeze(-1))
          .mul_(scales.narrow(-1, first, count).unsqueeze(-1));
    }
  };
  scale_groups(0, columns / group_size, group_size);
  scale_groups(columns / group_size, 1, columns % group_size);
  return values;
}

TORCH_LIBRARY_FRAGMENT(netfold, library) {
  library.def(
      "unpack(Tensor codes, Tensor scales, Tensor zero_points, int bits, int group_size, "
      "int columns) -> Tensor",
      &unpack);
}

}  // namespace

int64_t packed_bytes(int64_t columns, int bits) {
  int64_t bytes = 0;
  for (const int width : planes_of(bits)) {
    bytes += plane_bytes(columns, width);
  }
  return bytes;
}

at::Tensor pack_levels(const at::Tensor& levels, int bits) {
  if (bits == kByte) {
    return levels.contiguous();
  }
  const int64_t columns = levels.size(-1);
  const at::Tensor values = levels.add(1 << (bits - 1)).to(at::kByte);
  std::vector<at::Tensor> planes;
  int lowest = 0;
  for (const int width : planes_of(bits)) {
    const int64_t bytes = plane_bytes(columns, width);
    const at::Tensor fields =
        at::constant_pad_nd(values.bitwise_right_shift(lowest).bitwise_and_((1 << width) - 1),
                            {0, bytes * (kByte / width) - columns});
    at::Tensor& plane = planes.emplace_back(fields.narrow(-1, 0, bytes));
    for (int field = 1; field < kByte / width; ++field) {
      plane = plane.add(fields.narrow(-1, field * bytes, bytes), 1 << (field * width));
    }
    lowest += width;
  }
  return at::cat(planes, -1).contiguous();
}

at::Tensor unpack_levels(const at::Tensor& codes, int bits, int64_t columns) {
  if (bits == kByte) {
    return codes;
  }
  at::Tensor values;
  int64_t start = 0;
  int lowest = 0;
  for (const int width : planes_of(bits)) {
    const at::Tensor plane = codes.narrow(-1, start, plane_bytes(columns, width));
    std::vector<at::Tensor> fields{plane};
    for (int shift = width; shift < kByte; shift += width) {
      fields.push_back(plane.bitwise_right_shift(shift));
    }
    const at::Tensor part =
        at::cat(fields, -1).bitwise_and_((1 << width) - 1).narrow(-1, 0, columns);
    values = values.defined() ? values.add_(part, 1 << lowest) : part;
    start += plane.size(-1);
    lowest += width;
  }
  return values.view(at::kChar).sub_(1 << (bits - 1));
}

PackedMatrix PackedMatrix::select(const at::Tensor& indices) const {
  PackedMatrix part = *this;
  part.codes = at::embedding(codes, indices);
  part.scales = at::embedding(scales, indices);
  part.zero_points = at::embedding(zero_points, indices);
  return part;
}

at::Tensor PackedMatrix::dequantized() const {
  // Through the dispatcher, so that a capture sees one step.
  static const auto op =
      c10::Dispatcher::singleton().findSchemaOrThrow(kUnpack, "").typed<decltype(unpack)>();
  return op.call(codes, scales.to(at::kFloat), zero_points, bits, group_size, columns);
}

at::Tensor PackedMatrix::restored(const at::Tensor& dequantized) const {
  const at::Tensor scaled = factors.defined() ? dequantized.mul(factors) : dequantized;
  return offsets.defined() ? scaled.add(offsets) : scaled;
}

}  // namespace netfold::detail
