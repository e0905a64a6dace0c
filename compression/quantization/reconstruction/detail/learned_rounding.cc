#include <netfold/compression/quantization/reconstruction/detail/learned_rounding.h>

namespace netfold::detail {

at::Tensor LearnedRounding::forward(const at::Tensor& weight) {
  // A path that calibration never met may read another part of the parameter.
  if (weight.sizes() != shift_.sizes()) {
    return {};
  }
  return weight.add(shift_.to(weight.scalar_type()).masked_fill(weight.eq(0), 0));
}

std::shared_ptr<Hook> LearnedRounding::copy() const {
  return std::make_shared<LearnedRounding>(shift_.clone());
}

std::shared_ptr<Hook> LearnedRounding::restore(const Restored& saved) {
  return std::make_shared<LearnedRounding>(saved.tensor("shift", kType));
}

}  // namespace netfold::detail
