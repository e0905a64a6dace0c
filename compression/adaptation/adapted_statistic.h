#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/exact_hook.h>

namespace netfold {

/// A weight hook that stands for a batch norm's running mean or variance. The operator is given the
/// buffer `value` itself, so training updates that, and the model's buffer stays as it is.
class AdaptedStatistic : public ExactHook, public Savable {
 public:
  explicit AdaptedStatistic(const at::Tensor& value) : value_(register_buffer("value", value)) {}

  at::Tensor forward(const at::Tensor& statistic) override;
  std::shared_ptr<Hook> copy() const override;
  Saved saved() const override { return {"adapted_statistic"}; }
  static std::shared_ptr<Hook> restore(const Restored& saved);

  const at::Tensor& value() const { return value_; }

 private:
  at::Tensor value_;
  std::mutex mutex_;
};

}  // namespace netfold
