// Walks a tile as vectors of float32. Highway includes this file once for each instruction set,
// hence the guard that toggles.
#if defined(NETFOLD_STRIPS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef NETFOLD_STRIPS_INL_H_
#undef NETFOLD_STRIPS_INL_H_
#else
#define NETFOLD_STRIPS_INL_H_
#endif

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>
#include <hwy/highway.h>
#include <netfold/compression/quantization/kernels/detail/tiling.h>

#include <algorithm>
#include <type_traits>

HWY_BEFORE_NAMESPACE();
namespace netfold::detail {
namespace HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
using Words = hn::Rebind<uint32_t, Floats>;
using HalfWords = hn::Rebind<uint16_t, Floats>;
using Halves = hn::Rebind<hwy::float16_t, Floats>;
inline constexpr Floats kFloats;

// Without F16C, Highway's float16 conversions need not round to even or keep infinities.
inline constexpr bool kConvertsHalves = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;

HWY_INLINE int64_t lanes() { return static_cast<int64_t>(hn::Lanes(kFloats)); }

template <class Tag>
HWY_INLINE hn::Vec<Tag> load_lanes(Tag tag, const hn::TFromD<Tag>* from, int64_t count) {
  return count == lanes() ? hn::LoadU(tag, from) : hn::LoadN(tag, from, count);
}

template <class Tag>
HWY_INLINE void store_lanes(Tag tag, hn::Vec<Tag> value, hn::TFromD<Tag>* to, int64_t count) {
  count == lanes() ? hn::StoreU(value, tag, to) : hn::StoreN(value, tag, to, count);
}

/// Reads `count` elements; the other lanes are 0.
template <class T>
HWY_INLINE Vector load(const T* from, int64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    return load_lanes(kFloats, from, count);
  } else if constexpr (std::is_same_v<T, c10::BFloat16>) {
    const auto bits = hn::PromoteTo(Words(), load_lanes(HalfWords(), &from->x, count));
    return hn::BitCast(kFloats, hn::ShiftLeft<16>(bits));
  } else if constexpr (kConvertsHalves) {
    return hn::PromoteTo(kFloats, hn::BitCast(Halves(), load_lanes(HalfWords(), &from->x, count)));
  } else {
    float buffer[hn::MaxLanes(kFloats)] = {};
    std::copy_n(from, count, buffer);
    return hn::LoadU(kFloats, buffer);
  }
}

/// Writes `count` elements, rounded to nearest even.
template <class T>
HWY_INLINE void store(Vector value, T* to, int64_t count) {
  if constexpr (std::is_same_v<T, float>) {
    store_lanes(kFloats, value, to, count);
  } else if constexpr (std::is_same_v<T, c10::BFloat16>) {
    const auto bits = hn::BitCast(Words(), value);
    const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(Words(), 1));
    const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(Words(), 0x7FFF)));
    const auto kept = hn::IfThenElse(hn::RebindMask(Words(), hn::IsNaN(value)),
                                     hn::Set(Words(), 0x7FC0), rounded);
    store_lanes(HalfWords(), hn::TruncateTo(HalfWords(), kept), &to->x, count);
  } else if constexpr (kConvertsHalves) {
    store_lanes(HalfWords(), hn::BitCast(HalfWords(), hn::DemoteTo(Halves(), value)), &to->x,
                count);
  } else {
    float buffer[hn::MaxLanes(kFloats)];
    hn::StoreU(value, kFloats, buffer);
    std::copy_n(buffer, count, to);
  }
}

// A strip is a sequence of vectors in which each lane stays in one channel, so a kernel can keep
// its parameters and sums in registers. Run and Column are the two kinds, with the same members.
// Their pointer arguments are to arrays indexed by channel.

/// Consecutive elements of one channel.
struct Run {
  int64_t offset;
  int64_t length;
  int64_t channel;
  /// The place of its first element in its row.
  int64_t start;

  /// Calls `visit(offset, count)` for each vector.
  template <class Visit>
  HWY_INLINE void for_each(Visit visit) const {
    const int64_t end = offset + length;
    int64_t next = offset;
    for (; next + lanes() <= end; next += lanes()) visit(next, lanes());
    if (next < end) visit(next, end - next);
  }

  HWY_INLINE Vector parameter(const float* values) const {
    return hn::Set(kFloats, values[channel]);
  }
  /// For a matrix: of `values`, which are indexed along its other axis, those of the vector `at`.
  HWY_INLINE Vector across(const float* values, int64_t at, int64_t count) const {
    return hn::LoadNOr(hn::Set(kFloats, 1), kFloats, values + start + (at - offset), count);
  }
  HWY_INLINE void add_into(double* sums, Vector value) const {
    sums[channel] += hn::ReduceSum(kFloats, value);
  }
  HWY_INLINE void min_into(float* minima, Vector value) const {
    minima[channel] = std::min(minima[channel], hn::ReduceMin(kFloats, value));
  }
  HWY_INLINE void max_into(float* maxima, Vector value) const {
    maxima[channel] = std::max(maxima[channel], hn::ReduceMax(kFloats, value));
  }
};

/// Up to one vector of neighbouring channels over several rows, where channels are innermost.
struct Column {
  int64_t offset;
  int64_t rows;
  int64_t row_stride;
  int64_t channel;
  int64_t width;

  template <class Visit>
  HWY_INLINE void for_each(Visit visit) const {
    for (int64_t row = 0; row < rows; ++row) visit(offset + row * row_stride, width);
  }

  HWY_INLINE Vector parameter(const float* values) const { return load(values + channel, width); }
  HWY_INLINE Vector across(const float* values, int64_t at, int64_t /*count*/) const {
    return hn::Set(kFloats, values[at / row_stride]);
  }
  HWY_INLINE void add_into(double* sums, Vector value) const {
    float buffer[hn::MaxLanes(kFloats)];
    hn::StoreU(value, kFloats, buffer);
    for (int64_t lane = 0; lane < width; ++lane) sums[channel + lane] += buffer[lane];
  }
  HWY_INLINE void min_into(float* minima, Vector value) const {
    store(hn::Min(parameter(minima), value), minima + channel, width);
  }
  HWY_INLINE void max_into(float* maxima, Vector value) const {
    store(hn::Max(parameter(maxima), value), maxima + channel, width);
  }
};

template <class Visit>
HWY_INLINE void for_each_run(const Tile& tile, Visit visit) {
  for (int64_t outer = tile.begin.outer; outer < tile.end.outer; ++outer) {
    for (int64_t channel = tile.begin.channel; channel < tile.end.channel; ++channel) {
      const int64_t row = outer * tile.shape.channel + channel;
      visit(Run{row * tile.shape.inner + tile.begin.inner, tile.end.inner - tile.begin.inner,
                channel, tile.begin.inner});
    }
  }
}

template <class Visit>
HWY_INLINE void for_each_column(const Tile& tile, Visit visit) {
  // Few enough streams for the hardware to prefetch.
  constexpr int64_t kRows = 16;
  const int64_t stride = tile.shape.channel;
  for (int64_t row = tile.begin.outer; row < tile.end.outer; row += kRows) {
    for (int64_t channel = tile.begin.channel; channel < tile.end.channel; channel += lanes()) {
      visit(Column{row * stride + channel, std::min(kRows, tile.end.outer - row), stride, channel,
                   std::min(lanes(), tile.end.channel - channel)});
    }
  }
}

/// Calls `kernel(strip, elements)` for each strip of the tile, with `elements` cast to its type.
template <class Kernel>
HWY_INLINE void for_each_strip(const Tile& tile, const void* elements, Kernel kernel) {
  const auto walk = [&](const auto* typed) HWY_ATTR {
    const auto visit = [&](auto strip) HWY_ATTR { kernel(strip, typed); };
    tile.shape.inner == 1 ? for_each_column(tile, visit) : for_each_run(tile, visit);
  };
  if (tile.type == at::kFloat) return walk(static_cast<const float*>(elements));
  if (tile.type == at::kBFloat16) return walk(static_cast<const c10::BFloat16*>(elements));
  walk(static_cast<const c10::Half*>(elements));
}

}  // namespace HWY_NAMESPACE
}  // namespace netfold::detail
HWY_AFTER_NAMESPACE();

#endif
