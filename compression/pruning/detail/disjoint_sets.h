#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

namespace netfold::detail {

/// Union-find over the numbers from 0, to which more can be added.
class DisjointSets {
 public:
  explicit DisjointSets(size_t count = 0) { add(count); }

  /// Returns the first of the new numbers.
  int32_t add(size_t count) {
    const auto first = static_cast<int32_t>(parents_.size());
    parents_.resize(parents_.size() + count);
    std::iota(parents_.begin() + first, parents_.end(), first);
    return first;
  }

  int32_t find(int32_t member) {
    while (parents_[member] != member) {
      member = parents_[member] = parents_[parents_[member]];
    }
    return member;
  }

  /// Returns the root of the union, which is its least member.
  int32_t join(int32_t a, int32_t b) {
    a = find(a);
    b = find(b);
    return parents_[std::max(a, b)] = std::min(a, b);
  }

  size_t size() const { return parents_.size(); }

 private:
  std::vector<int32_t> parents_;
};

}  // namespace netfold::detail
