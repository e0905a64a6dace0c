#pragma once

#include <netfold/compression/sparsity/detail/mask.h>

namespace netfold::detail {

/// Keeps the entries whose parameter `score` is positive; in training, after logistic noise has
/// been added to it. The gradient passes straight through the threshold to sigmoid(score + noise).
class LearnedMask : public WeightMask {
 public:
  explicit LearnedMask(const at::Tensor& score);
  static std::shared_ptr<Hook> restore(const Restored& saved);

  at::Tensor forward(const at::Tensor& weight) override;
  bool samples_in_training() const override { return !frozen_; }
  std::shared_ptr<Hook> copy() const override;
  Saved saved() const override { return {"learned_mask", {{"fixed", frozen_}}}; }
  at::Tensor mask() const override { return score_.detach().gt(0); }

  int64_t size() const { return score_.numel(); }
  /// The number of entries that it keeps without noise, with a gradient.
  at::Tensor count() const;
  /// From now on the noise follows from `seed`, and not from the process's generator.
  void seed_noise(uint64_t seed) { seed_ = seed; }
  /// Ends the noise and the learning.
  void freeze();
  bool frozen() const { return frozen_; }

 private:
  at::Tensor noise() const;

  at::Tensor score_;
  bool frozen_ = false;
  std::optional<uint64_t> seed_;
};

}  // namespace netfold::detail
