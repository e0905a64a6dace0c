#pragma once

#include <c10/util/safe_numerics.h>

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

namespace netfold::detail {

/// The bytes of a dense tensor whose sizes, none of them negative, come from a file. Nothing if no
/// tensor can have that shape.
inline std::optional<uint64_t> tensor_bytes(std::span<const int64_t> shape, uint64_t element_size) {
  // An empty tensor's other sizes must not overflow either, because its strides are their products.
  uint64_t bytes = element_size;
  for (const int64_t size : shape) {
    if (c10::mul_overflows(bytes, std::max<uint64_t>(size, 1), &bytes) ||
        !std::in_range<int64_t>(bytes)) {
      return std::nullopt;
    }
  }
  return std::ranges::contains(shape, 0) ? 0 : bytes;
}

}  // namespace netfold::detail
