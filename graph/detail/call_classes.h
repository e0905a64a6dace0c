#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

namespace netfold::detail {

/// Disjoint sets of a trace's calls. Unlike a ranked union-find it lets the caller say whose root
/// survives, so that roots can serve as keys while sets still grow.
class CallClasses {
 public:
  explicit CallClasses(size_t calls) : parent_(calls), size_(calls, 1) {
    std::iota(parent_.begin(), parent_.end(), 0);
  }

  int32_t root(int32_t call) {
    while (parent_[call] != call) {
      parent_[call] = parent_[parent_[call]];
      call = parent_[call];
    }
    return call;
  }

  int32_t size(int32_t call) { return size_[root(call)]; }

  void unite(int32_t kept, int32_t joining) {
    kept = root(kept);
    joining = root(joining);
    if (kept != joining) {
      parent_[joining] = kept;
      size_[kept] += size_[joining];
    }
  }

 private:
  std::vector<int32_t> parent_;
  std::vector<int32_t> size_;
};

}  // namespace netfold::detail
