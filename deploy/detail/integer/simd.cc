#include <netfold/compression/quantization/kernels/detail/instruction_sets.h>
#include <netfold/deploy/detail/integer/simd.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "netfold/deploy/detail/integer/simd.cc"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace netfold::detail::flat {
namespace HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Integers = hn::RebindToSigned<Floats>;
/// As many bytes as a vector has floats, and a whole vector of them.
using FewBytes = hn::Rebind<uint8_t, Floats>;
using Bytes = hn::ScalableTag<uint8_t>;
using Vector = hn::Vec<Floats>;

/// The lanes from `start` on: all of a vector's, or the first `count`.
template <bool kWhole>
struct Lanes {
  template <class Tag>
  HWY_INLINE hn::Vec<Tag> load(Tag tag, const hn::TFromD<Tag>* from) const {
    return kWhole ? hn::LoadU(tag, from + start) : hn::LoadN(tag, from + start, count);
  }
  template <class Tag>
  HWY_INLINE void store(Tag tag, hn::Vec<Tag> values, hn::TFromD<Tag>* to) const {
    kWhole ? hn::StoreU(values, tag, to + start) : hn::StoreN(values, tag, to + start, count);
  }
  HWY_INLINE Vector load_bytes(const uint8_t* from) const {
    return hn::ConvertTo(Floats(), hn::PromoteTo(Integers(), load(FewBytes(), from)));
  }
  /// `levels` are the numbers divided by the grid's scale.
  HWY_INLINE void store_bytes(Vector levels, const ByteGrid& grid, uint8_t* to) const {
    const Vector limited =
        hn::Min(hn::Max(levels, hn::Set(Floats(), static_cast<float>(grid.low - grid.zero_point))),
                hn::Set(Floats(), static_cast<float>(grid.high - grid.zero_point)));
    // Adding this rounds to the nearest even integer, and leaves that in the low bits.
    constexpr float kRounder = 12582912;
    const auto bits =
        hn::Add(hn::BitCast(Integers(), hn::Add(limited, hn::Set(Floats(), kRounder))),
                hn::Set(Integers(), grid.zero_point));
    store(FewBytes(), hn::TruncateTo(FewBytes(), hn::BitCast(hn::RebindToUnsigned<Floats>(), bits)),
          to);
  }

  int64_t start;
  size_t count;
};

template <class Tag, class Visit>
HWY_INLINE void for_each_vector(Tag tag, int64_t count, const Visit& visit) {
  const auto lanes = static_cast<int64_t>(hn::Lanes(tag));
  int64_t start = 0;
  for (; start + lanes <= count; start += lanes) {
    visit(Lanes<true>{start, 0});
  }
  if (start < count) {
    visit(Lanes<false>{start, static_cast<size_t>(count - start)});
  }
}

HWY_INLINE Vector zero_point_of(const ByteGrid& grid) {
  return hn::Set(Floats(), static_cast<float>(grid.zero_point));
}

// Grids are taken by value, since a store of bytes might otherwise change them.

HWY_FLATTEN bool quantize(const float* floats, const float* divisors, int64_t count, ByteGrid grid,
                          uint8_t* bytes) {
  auto not_numbers = hn::FirstN(Floats(), 0);
  for_each_vector(Floats(), count, [&](auto lanes) HWY_ATTR {
    Vector values = lanes.load(Floats(), floats);
    not_numbers = hn::Or(not_numbers, hn::IsNaN(values));
    if (divisors != nullptr) {
      values = hn::Div(values, lanes.load(Floats(), divisors));
    }
    lanes.store_bytes(hn::Div(values, hn::Set(Floats(), grid.scale)), grid, bytes);
  });
  return hn::AllFalse(Floats(), not_numbers);
}

HWY_FLATTEN void dequantize(const uint8_t* bytes, int64_t count, ByteGrid grid, float* floats) {
  for_each_vector(Floats(), count, [&](auto lanes) HWY_ATTR {
    const Vector levels = hn::Sub(lanes.load_bytes(bytes), zero_point_of(grid));
    lanes.store(Floats(), hn::Mul(levels, hn::Set(Floats(), grid.scale)), floats);
  });
}

HWY_FLATTEN void add(const uint8_t* a, ByteGrid a_grid, const uint8_t* b, ByteGrid b_grid,
                     int64_t count, ByteGrid grid, uint8_t* sums) {
  const double a_ratio = static_cast<double>(a_grid.scale) / grid.scale;
  const double b_ratio = static_cast<double>(b_grid.scale) / grid.scale;
  const Vector a_factor = hn::Set(Floats(), static_cast<float>(a_ratio));
  const Vector b_factor = hn::Set(Floats(), static_cast<float>(b_ratio));
  const Vector offset = hn::Set(
      Floats(), static_cast<float>(-a_ratio * a_grid.zero_point - b_ratio * b_grid.zero_point));
  for_each_vector(Floats(), count, [&](auto lanes) HWY_ATTR {
    const Vector first = hn::MulAdd(lanes.load_bytes(a), a_factor, offset);
    lanes.store_bytes(hn::MulAdd(lanes.load_bytes(b), b_factor, first), grid, sums);
  });
}

HWY_FLATTEN void multiply(const uint8_t* a, ByteGrid a_grid, const uint8_t* b, ByteGrid b_grid,
                          int64_t rows, int64_t channels, ByteGrid grid, uint8_t* products) {
  const Vector factor = hn::Set(
      Floats(), static_cast<float>(static_cast<double>(a_grid.scale) * b_grid.scale / grid.scale));
  for (int64_t start = 0; start < rows * channels; start += channels) {
    for_each_vector(Floats(), channels, [&](auto lanes) HWY_ATTR {
      const Vector left = hn::Sub(lanes.load_bytes(a + start), zero_point_of(a_grid));
      const Vector right = hn::Sub(lanes.load_bytes(b), zero_point_of(b_grid));
      lanes.store_bytes(hn::Mul(hn::Mul(left, right), factor), grid, products + start);
    });
  }
}

template <class Visit>
HWY_INLINE void for_each_pixel(const Window& window, const Visit& visit) {
  for (int64_t row = 0; row < window.rows; ++row) {
    for (int64_t column = 0; column < window.columns; ++column) {
      visit(window.first + row * window.row_bytes + column * window.pixel_bytes);
    }
  }
}

HWY_FLATTEN void maximum(const Window& window, int64_t channels, uint8_t* maxima) {
  for_each_vector(Bytes(), channels, [&](auto lanes) HWY_ATTR {
    auto largest = hn::Zero(Bytes());
    for_each_pixel(window, [&](const uint8_t* pixel) HWY_ATTR {
      largest = hn::Max(largest, lanes.load(Bytes(), pixel));
    });
    lanes.store(Bytes(), largest, maxima);
  });
}

HWY_FLATTEN void mean(const Window& window, int64_t channels, ByteGrid grid, float* means) {
  const int64_t pixels = window.rows * window.columns;
  for_each_vector(Floats(), channels, [&](auto lanes) HWY_ATTR {
    auto sums = hn::Set(Integers(), static_cast<int32_t>(-pixels * grid.zero_point));
    for_each_pixel(window, [&](const uint8_t* pixel) HWY_ATTR {
      sums = hn::Add(sums, hn::PromoteTo(Integers(), lanes.load(FewBytes(), pixel)));
    });
    const Vector factor = hn::Set(Floats(), grid.scale / static_cast<float>(pixels));
    lanes.store(Floats(), hn::Mul(hn::ConvertTo(Floats(), sums), factor), means);
  });
}

HWY_FLATTEN void interleave(const uint8_t* first, int64_t plane_bytes, int64_t count,
                            uint8_t* pixels) {
  using Words = hn::RebindToUnsigned<Floats>;
  for_each_vector(Floats(), count, [&](auto lanes) HWY_ATTR {
    const auto plane = [&](int64_t index) HWY_ATTR {
      return hn::PromoteTo(Words(), lanes.load(FewBytes(), first + index * plane_bytes));
    };
    const auto words = hn::Or3(plane(0), hn::ShiftLeft<8>(plane(1)), hn::ShiftLeft<16>(plane(2)));
    lanes.store(Words(), words, reinterpret_cast<uint32_t*>(pixels));
  });
}

HWY_FLATTEN void repeat(const uint8_t* bytes, int64_t count, uint8_t* pairs) {
  using Pairs = hn::ScalableTag<uint16_t>;
  for_each_vector(Pairs(), count, [&](auto lanes) HWY_ATTR {
    const auto low = hn::PromoteTo(Pairs(), lanes.load(hn::Rebind<uint8_t, Pairs>(), bytes));
    lanes.store(Pairs(), hn::Or(low, hn::ShiftLeft<8>(low)), reinterpret_cast<uint16_t*>(pairs));
  });
}

}  // namespace HWY_NAMESPACE
}  // namespace netfold::detail::flat
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace netfold::detail::flat {

HWY_EXPORT(quantize);
HWY_EXPORT(dequantize);
HWY_EXPORT(add);
HWY_EXPORT(multiply);
HWY_EXPORT(maximum);
HWY_EXPORT(mean);
HWY_EXPORT(interleave);
HWY_EXPORT(repeat);

bool quantize_span(const float* floats, const float* divisors, int64_t count, const ByteGrid& grid,
                   uint8_t* bytes) {
  return HWY_DYNAMIC_DISPATCH(quantize)(floats, divisors, count, grid, bytes);
}

void dequantize_span(const uint8_t* bytes, int64_t count, const ByteGrid& grid, float* floats) {
  HWY_DYNAMIC_DISPATCH(dequantize)(bytes, count, grid, floats);
}

void add_spans(const uint8_t* a, const ByteGrid& a_grid, const uint8_t* b, const ByteGrid& b_grid,
               int64_t count, const ByteGrid& grid, uint8_t* sums) {
  HWY_DYNAMIC_DISPATCH(add)(a, a_grid, b, b_grid, count, grid, sums);
}

void multiply_rows(const uint8_t* a, const ByteGrid& a_grid, const uint8_t* b,
                   const ByteGrid& b_grid, int64_t rows, int64_t channels, const ByteGrid& grid,
                   uint8_t* products) {
  HWY_DYNAMIC_DISPATCH(multiply)(a, a_grid, b, b_grid, rows, channels, grid, products);
}

void window_maximum(const Window& window, int64_t channels, uint8_t* maxima) {
  HWY_DYNAMIC_DISPATCH(maximum)(window, channels, maxima);
}

void window_mean(const Window& window, int64_t channels, const ByteGrid& grid, float* means) {
  HWY_DYNAMIC_DISPATCH(mean)(window, channels, grid, means);
}

void interleave_planes(const uint8_t* first, int64_t plane_bytes, int64_t count, uint8_t* pixels) {
  HWY_DYNAMIC_DISPATCH(interleave)(first, plane_bytes, count, pixels);
}

void repeat_twice(const uint8_t* bytes, int64_t count, uint8_t* pairs) {
  HWY_DYNAMIC_DISPATCH(repeat)(bytes, count, pairs);
}

}  // namespace netfold::detail::flat
#endif
