#pragma once

#include <netfold/compression/weight_compression/detail/packed_matrix.h>
#include <netfold/compression/weight_compression/detail/settings.h>

namespace netfold::detail {

/// How a method wants a matrix rounded. The default rounds each group to nearest over its whole
/// range. All tensors are contiguous, float32 but for `order`, and on the CPU.
struct RoundingPlan {
  /// Those of the PackedMatrix, or undefined.
  at::Tensor factors;
  at::Tensor offsets;

  /// If defined, ranges are narrowed where that costs less. See ErrorCosts; these apply to the
  /// weights after they are divided by the factors.
  at::Tensor importance;
  at::Tensor blocks;
  at::Tensor mean;

  /// If defined, the inputs are rounded in this order, and the i-th makes up for `feedback[i][j]`
  /// times the error of the j-th.
  at::Tensor order;
  at::Tensor feedback;
};

struct RoundedMatrix {
  PackedMatrix packed;
  /// The weights' energy over that of their errors.
  double snr_db = 0;
};

/// `matrix` has a row for each output. The result is on its device.
RoundedMatrix round_matrix(const at::Tensor& matrix, const PackingFormat& format,
                           const RoundingPlan& plan);

/// AWQ's search. Gives the factors with which rounding to nearest costs least, if each input's
/// squared errors count by its `importance`.
at::Tensor search_factors(const at::Tensor& matrix, const PackingFormat& format,
                          const at::Tensor& importance);

}  // namespace netfold::detail
