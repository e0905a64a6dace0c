#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

namespace netfold::detail::flat {

/// Memory for one run at a time, kept for the next. It hands out the block that was used last,
/// which is still in the CPU's cache, and a block is free again once no tensor shows it.
class Workspace {
 public:
  /// The strides must be dense.
  at::Tensor empty(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype);
  at::Tensor empty(at::IntArrayRef sizes, at::ScalarType dtype);
  at::Tensor empty_like(const at::Tensor& dense, at::ScalarType dtype) {
    return empty(dense.sizes(), dense.strides(), dtype);
  }
  /// The second dimension is the innermost.
  at::Tensor empty_channels_last(at::IntArrayRef sizes, at::ScalarType dtype);

 private:
  /// The most recently used is the last.
  std::vector<c10::Storage> blocks_;
};

/// Whether the second dimension is the innermost, and the others are in order without gaps.
bool is_channels_last(const at::Tensor& tensor);

}  // namespace netfold::detail::flat
