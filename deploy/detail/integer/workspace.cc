#include <c10/core/CPUAllocator.h>
#include <c10/util/accumulate.h>
#include <c10/util/strides.h>
#include <netfold/deploy/detail/integer/workspace.h>

namespace netfold::detail::flat {
namespace {

at::DimVector channels_last_strides(at::IntArrayRef sizes) {
  at::DimVector strides(sizes.size(), 1);
  int64_t stride = sizes[1];
  for (size_t axis = sizes.size() - 1; axis > 1; --axis) {
    strides[axis] = std::exchange(stride, stride * sizes[axis]);
  }
  strides[0] = stride;
  return strides;
}

}  // namespace

at::Tensor Workspace::empty(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType dtype) {
  const size_t bytes = c10::multiply_integers(sizes) * c10::elementSize(dtype);
  const auto is_free = [](const c10::Storage& block) { return block.use_count() == 1; };
  const auto found = std::find_if(blocks_.rbegin(), blocks_.rend(), [&](const c10::Storage& block) {
    return is_free(block) && block.nbytes() >= bytes;
  });
  if (found != blocks_.rend()) {
    std::rotate(found.base() - 1, found.base(), blocks_.end());
  } else {
    // It takes the place of one that is too small, so there are never more than were used at once.
    if (const auto small = std::ranges::find_if(blocks_, is_free); small != blocks_.end()) {
      blocks_.erase(small);
    }
    blocks_.emplace_back(c10::Storage::use_byte_size_t(), bytes, c10::GetCPUAllocator());
  }
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      c10::Storage(blocks_.back()), c10::DispatchKeySet(c10::DispatchKey::CPU),
      c10::scalarTypeToTypeMeta(dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  return tensor;
}

at::Tensor Workspace::empty(at::IntArrayRef sizes, at::ScalarType dtype) {
  return empty(sizes, c10::contiguous_strides(sizes), dtype);
}

at::Tensor Workspace::empty_channels_last(at::IntArrayRef sizes, at::ScalarType dtype) {
  return empty(sizes, channels_last_strides(sizes), dtype);
}

bool is_channels_last(const at::Tensor& tensor) {
  const at::DimVector strides = channels_last_strides(tensor.sizes());
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    if (tensor.size(axis) != 1 && tensor.stride(axis) != strides[axis]) {
      return false;
    }
  }
  return true;
}

}  // namespace netfold::detail::flat
