#pragma once

#include <cstdint>
#include <string_view>

namespace netfold::detail {

/// Folds `value` into `seed`. The result is the same in every process, so keys can be saved.
constexpr uint64_t mix(uint64_t seed, uint64_t value) {
  uint64_t bits = (seed ^ (seed >> 29U)) * 0x9E3779B97F4A7C15ULL + value + 1;
  bits = (bits ^ (bits >> 32U)) * 0xD6E8FEB86659FD93ULL;
  return bits ^ (bits >> 32U);
}

template <typename... More>
constexpr uint64_t mix(uint64_t seed, uint64_t value, uint64_t next, More... more) {
  return mix(mix(seed, value), next, more...);
}

constexpr uint64_t hash_text(std::string_view text) {
  uint64_t seed = text.size();
  for (const char letter : text) {
    seed = mix(seed, static_cast<unsigned char>(letter));
  }
  return seed;
}

}  // namespace netfold::detail
