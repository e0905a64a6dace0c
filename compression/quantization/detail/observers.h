#pragma once

#include <netfold/compression/quantization/detail/range_estimator.h>
#include <netfold/runtime/hooks/call_hook.h>

namespace netfold::detail {

class Ranks;

/// Stands where a quantizer will. It is pure as far as the network can tell, which has it called
/// once for all its ports.
class Observer : public Hook {
 public:
  bool is_pure() const override { return true; }

  /// Ends a forward, keeping or dropping what it showed.
  virtual void end_forward(bool keep) = 0;
  /// Takes over what an observer of the same kind has kept.
  virtual void inherit(const Observer& earlier) = 0;
  /// Ends with what its counterparts on all ranks have kept.
  virtual void merge(Ranks& ranks) = 0;
};

class ActivationObserver : public Observer {
 public:
  /// Values that are not finite are an Error that names `required_by`, unless that is empty.
  ActivationObserver(const RangeOptions& options, std::string required_by, const Batch& batch)
      : estimator_(options),
        pending_(options),
        required_by_(std::move(required_by)),
        batch_(batch) {}

  at::Tensor forward(const at::Tensor& tensor) override;
  void end_forward(bool keep) override;
  void inherit(const Observer& earlier) override;
  void merge(Ranks& ranks) override;

  const RangeEstimator& estimator() const { return estimator_; }
  at::Device device() const { return device_; }
  bool reads_infinity() const { return reads_infinity_; }

 private:
  [[noreturn]] void refuse(const at::Tensor& tensor) const;

  RangeEstimator estimator_;
  RangeEstimator pending_;
  at::Device device_ = at::kCPU;
  bool reads_infinity_ = false;
  std::string required_by_;
  const Batch& batch_;
};

/// Holds on to the weight as earlier hooks leave it. One that is not finite is an Error.
class WeightObserver : public Observer {
 public:
  explicit WeightObserver(std::string address) : address_(std::move(address)) {}

  at::Tensor forward(const at::Tensor& tensor) override;
  void end_forward(bool keep) override;
  void inherit(const Observer& earlier) override;
  void merge(Ranks& ranks) override;

  /// Several where the passes of a loop take different slices of one parameter.
  const std::vector<at::Tensor>& weights() const { return weights_; }

 private:
  std::string address_;
  std::vector<at::Tensor> weights_;
  /// How many of them come from forwards that have ended.
  size_t kept_ = 0;
};

/// Notes whether a call of addmm multiplies its product or its bias by a factor.
class FactorObserver : public CallHook {
 public:
  at::Tensor rewrite(const c10::FunctionSchema& schema, std::span<c10::IValue> arguments) override;
  void merge(Ranks& ranks);

  bool saw_factor() const { return saw_factor_; }

 private:
  bool saw_factor_ = false;
};

}  // namespace netfold::detail
