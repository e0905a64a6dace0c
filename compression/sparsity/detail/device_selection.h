#pragma once

#include <netfold/compression/sparsity/selection.h>

// The masks of selection.h from ATen's operators alone, so that the host never waits for the
// weights' device. In return they sort, and do not look for NaN.
namespace netfold::detail {

std::vector<at::Tensor> magnitude_masks_on_device(at::TensorList weights, double level,
                                                  WeightImportance importance,
                                                  at::TensorList spared);

at::Tensor two_of_four_mask_on_device(const at::Tensor& weight, int64_t input_axis);

}  // namespace netfold::detail
