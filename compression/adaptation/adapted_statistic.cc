#include <c10/core/InferenceMode.h>
#include <netfold/compression/adaptation/adapted_statistic.h>
#include <netfold/graph/error.h>

namespace netfold {

at::Tensor AdaptedStatistic::forward(const at::Tensor& statistic) {
  const std::scoped_lock lock(mutex_);
  if (value_.sizes() != statistic.sizes()) {
    throw Error("Network", c10::str("an adapted batch-norm statistic of shape ", value_.sizes(),
                                    " cannot stand for one of shape ", statistic.sizes(), "."));
  }
  // A converted copy would lose the operator's update.
  if (value_.dtype() != statistic.dtype() || value_.device() != statistic.device()) {
    const c10::InferenceMode normal(false);
    value_.set_data(value_.to(statistic.options()));
  }
  return value_;
}

std::shared_ptr<Hook> AdaptedStatistic::copy() const {
  return std::make_shared<AdaptedStatistic>(value_.clone());
}

std::shared_ptr<Hook> AdaptedStatistic::restore(const Restored& saved) {
  return std::make_shared<AdaptedStatistic>(saved.tensor("value"));
}

}  // namespace netfold
