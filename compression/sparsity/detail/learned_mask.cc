#include <ATen/Context.h>
#include <ATen/ops/empty_like.h>
#include <netfold/compression/sparsity/detail/learned_mask.h>

namespace netfold::detail {
namespace {

/// Exactly 1 where `logits` is positive and 0 elsewhere, with the gradient of its sigmoid.
at::Tensor threshold(const at::Tensor& logits) {
  if (!at::GradMode::is_enabled() || !logits.requires_grad()) {
    return logits.gt(0).to(logits.dtype());
  }
  const at::Tensor soft = logits.sigmoid();
  return soft.sub(soft.detach()).add_(logits.gt(0));
}

}  // namespace

LearnedMask::LearnedMask(const at::Tensor& score) : score_(register_parameter("score", score)) {}

std::shared_ptr<Hook> LearnedMask::restore(const Restored& saved) {
  auto mask = std::make_shared<LearnedMask>(saved.tensor("score", at::kFloat));
  mask->frozen_ = saved.boolean("fixed");
  return mask;
}

at::Tensor LearnedMask::noise() const {
  // Keeps the noise finite where the uniform sample is 0.
  constexpr double kSmallest = 1e-7;
  std::optional<at::Generator> generator;
  if (seed_) {
    generator = at::globalContext().defaultGenerator(score_.device()).clone();
    generator->set_current_seed(*seed_);
  }
  return at::empty_like(score_).uniform_(0, 1, generator).logit_(kSmallest);
}

at::Tensor LearnedMask::forward(const at::Tensor& weight) {
  if (frozen_) {
    return weight.mul(mask());
  }
  const at::Tensor logits = is_training() ? score_.add(noise()) : score_;
  return weight.mul(threshold(logits).to(weight.dtype()));
}

std::shared_ptr<Hook> LearnedMask::copy() const {
  auto mask = std::make_shared<LearnedMask>(score_.detach().clone());
  mask->score_.requires_grad_(score_.requires_grad());
  mask->frozen_ = frozen_;
  return mask;
}

at::Tensor LearnedMask::count() const { return threshold(score_).sum(); }

void LearnedMask::freeze() {
  frozen_ = true;
  // An optimizer passes over a parameter without a gradient, momentum and decay included.
  score_.requires_grad_(false).mutable_grad().reset();
}

}  // namespace netfold::detail
