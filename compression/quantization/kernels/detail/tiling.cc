#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <netfold/compression/quantization/kernels/detail/tiling.h>

#include <algorithm>

namespace netfold::detail {
namespace {

// A few microseconds of work, and short enough to sum in float32.
constexpr int64_t kTileElements = 16384;
// Up to this many tiles run faster than a second thread can be woken.
constexpr int64_t kSerialTiles = 2;
// These two keep the partial results small beside the tensor.
constexpr int64_t kMinElementsPerPartial = 64;
constexpr int64_t kMaxOuterTiles = 64;

}  // namespace

Index memory_shape(const at::Tensor& dense, std::optional<int64_t> axis) {
  // The stride of a dimension of size 1 is arbitrary.
  if (!axis || dense.size(*axis) == 1) return {1, 1, dense.numel()};
  const int64_t channels = dense.size(*axis);
  const int64_t inner = dense.stride(*axis);
  return {dense.numel() / (channels * inner), channels, inner};
}

Tiling::Tiling(const at::Tensor& dense, std::optional<int64_t> axis)
    : type_(dense.scalar_type()),
      shape_(memory_shape(dense, axis)),
      step_(shape_),
      tiles_{1, 1, 1} {
  if (dense.numel() <= kTileElements) return;

  step_.inner = std::min(shape_.inner, kTileElements);
  const int64_t min_outer = std::min(shape_.outer, at::divup(kMinElementsPerPartial, step_.inner));
  step_.channel = std::min(shape_.channel, kTileElements / (step_.inner * min_outer));
  step_.outer = std::max(kTileElements / (step_.inner * step_.channel),
                         at::divup(shape_.outer, kMaxOuterTiles));
  tiles_ = {at::divup(shape_.outer, step_.outer), at::divup(shape_.channel, step_.channel),
            at::divup(shape_.inner, step_.inner)};
}

void Tiling::for_each(c10::function_ref<void(const Tile&)> kernel) const {
  const int64_t count = tiles_.outer * tiles_.channel * tiles_.inner;
  if (count == 1) return kernel({type_, shape_, {}, shape_});
  at::parallel_for(0, count, kSerialTiles, [&](int64_t begin, int64_t end) {
    for (int64_t number = begin; number < end; ++number) kernel(tile(number));
  });
}

Tile Tiling::tile(int64_t number) const {
  const Index place{number / (tiles_.inner * tiles_.channel),
                    number / tiles_.inner % tiles_.channel, number % tiles_.inner};
  const Index begin{place.outer * step_.outer, place.channel * step_.channel,
                    place.inner * step_.inner};
  const Index end{std::min(begin.outer + step_.outer, shape_.outer),
                  std::min(begin.channel + step_.channel, shape_.channel),
                  std::min(begin.inner + step_.inner, shape_.inner)};
  return {type_, shape_, begin, end, (place.outer * tiles_.inner + place.inner) * shape_.channel};
}

}  // namespace netfold::detail
