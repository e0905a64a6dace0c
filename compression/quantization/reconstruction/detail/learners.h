#pragma once

#include <netfold/compression/quantization/quantizer.h>

#include <random>

namespace netfold::detail {

/// A tensor that Adam moves.
class Variable {
 public:
  explicit Variable(at::Tensor value);

  const at::Tensor& value() const { return value_; }
  void descend(const at::Tensor& gradient, double rate);

 private:
  at::Tensor value_;
  at::Tensor mean_;
  at::Tensor square_;
  at::Tensor steps_;
};

/// Where a step stands in a block's optimization.
struct Moment {
  double share_done() const { return static_cast<double>(step) / static_cast<double>(steps); }

  int64_t step = 0;
  int64_t steps = 1;
};

/// Learns for each value of a weight whether it is rounded up or down (AdaRound, Nagel and others,
/// 2020). Until the end, a value may lie anywhere between its two levels.
class RoundingLearner {
 public:
  RoundingLearner(const Quantizer& quantizer, const at::Tensor& weight);

  /// The weight as it is now. It is a leaf, and `update` uses its gradient.
  const at::Tensor& weight() const { return soft_; }
  void update(Moment moment);
  /// What LearnedRounding must add.
  at::Tensor shift() const;

 private:
  void refresh();

  at::Tensor original_;
  /// Halfway between a value's two levels, and the distance from there to each.
  at::Tensor middle_;
  at::Tensor reach_;
  at::Tensor nearest_side_;
  /// From -1 for the lower level to 1 for the upper.
  Variable side_;
  at::Tensor soft_;
};

/// Learns the step of an activation's quantizer, and its zero point if it has one, with LSQ's
/// gradients.
class StepLearner {
 public:
  explicit StepLearner(Quantizer& quantizer);

  at::Tensor round(const at::Tensor& tensor) const;
  void update(Moment moment);
  /// Gives the quantizer what was learned.
  void finish() const;

 private:
  Quantizer& quantizer_;
  Grid grid_;
  at::Tensor step_;
  Variable log_factor_;
  Variable zero_point_;
};

/// Mixes tensors with their unrounded forms at random (QDrop, Wei and others, 2022).
class Dropper {
 public:
  Dropper(double probability, std::mt19937_64& random)
      : probability_(probability), random_(random) {}

  /// Each value is `exact`'s with the given probability.
  at::Tensor mix(const at::Tensor& rounded, const at::Tensor& exact);

 private:
  double probability_;
  std::mt19937_64& random_;
  /// Drawing a number for each value would take as long as the convolutions, so every mask is a
  /// random stretch of one long draw.
  at::Tensor draw_;
};

/// Convolutions and their gradients run fastest with the channels last, and the layout of a weight
/// passes to all that follows it.
at::Tensor in_fast_layout(const at::Tensor& weight);

}  // namespace netfold::detail
