#pragma once

#include <cstdint>

namespace netfold::detail::flat {

/// How unsigned bytes stand for numbers.
struct ByteGrid {
  float scale = 1;
  int32_t zero_point = 0;
  int32_t low = 0;
  int32_t high = 255;
};

/// Each of these is one vectorised pass on the calling thread, over memory without gaps.

/// Divides by `divisors` first, one for each value, unless that is null. False if a value is NaN.
bool quantize_span(const float* floats, const float* divisors, int64_t count, const ByteGrid& grid,
                   uint8_t* bytes);
void dequantize_span(const uint8_t* bytes, int64_t count, const ByteGrid& grid, float* floats);

void add_spans(const uint8_t* a, const ByteGrid& a_grid, const uint8_t* b, const ByteGrid& b_grid,
               int64_t count, const ByteGrid& grid, uint8_t* sums);
/// `b` is one row of `channels` values, which multiplies each of the `rows` of `a`.
void multiply_rows(const uint8_t* a, const ByteGrid& a_grid, const uint8_t* b,
                   const ByteGrid& b_grid, int64_t rows, int64_t channels, const ByteGrid& grid,
                   uint8_t* products);

/// The pixels of a channels-last image from `first` on, `rows` by `columns` of them.
struct Window {
  const uint8_t* first;
  int64_t rows;
  int64_t columns;
  int64_t row_bytes;
  int64_t pixel_bytes;
};
/// For each of the first `channels` channels.
void window_maximum(const Window& window, int64_t channels, uint8_t* maxima);
void window_mean(const Window& window, int64_t channels, const ByteGrid& grid, float* means);

/// Turns three rows, `plane_bytes` apart, into `count` pixels of four channels, the last being 0.
void interleave_planes(const uint8_t* first, int64_t plane_bytes, int64_t count, uint8_t* pixels);
/// Writes each byte twice.
void repeat_twice(const uint8_t* bytes, int64_t count, uint8_t* pairs);

}  // namespace netfold::detail::flat
