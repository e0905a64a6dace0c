#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <vector>

namespace netfold {

/// What a weight is ranked by. Importances are compared in single precision.
enum class WeightImportance : uint8_t {
  kAbs,
  kNormedAbs,  ///< The magnitude divided by the L2 norm of the weight's tensor.
};

/// One boolean mask for each tensor, of its shape and on its device, true where a weight is kept.
///
/// Exactly round(level * total) weights are removed over the whole list, the least important first.
/// Among equals the earlier goes first: by tensor, then in row-major order. The time is linear in
/// the total. The tensors are only read, so copy-on-write storage stays shared. Throws an Error for
/// a level outside [0, 1] and for a tensor that holds NaN or infinity.
///
/// `spared` is empty, or has a boolean mask for each tensor, true for the weights that go last.
std::vector<at::Tensor> magnitude_masks(at::TensorList weights, double level,
                                        WeightImportance importance, at::TensorList spared = {});

/// The mask that keeps the two largest magnitudes of each four consecutive weights along
/// `input_axis`, whose size must be a multiple of four. Among equals the earlier goes first.
at::Tensor two_of_four_mask(const at::Tensor& weight, int64_t input_axis = 1);

}  // namespace netfold
