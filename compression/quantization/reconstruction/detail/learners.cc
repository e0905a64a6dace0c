#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/_fused_adam.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/rand.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <netfold/compression/capture/detail/rounding.h>
#include <netfold/compression/quantization/reconstruction/detail/learned_rounding.h>
#include <netfold/compression/quantization/reconstruction/detail/learners.h>

#include <cmath>
#include <numbers>

namespace netfold::detail {
namespace {

/// Adam's rates, before they are divided by the root of the number of steps. That keeps the
/// distance that noise alone moves a value the same in short and long runs.
constexpr double kRoundingRate = 1;
constexpr double kStepRate = 0.3;
/// The pull towards the levels grows from nothing at this share of the steps, to kPull times the
/// rate.
constexpr double kWarmUp = 0.1;
constexpr double kPull = 0.7;
constexpr const char* kZeroPoint = "zero_point";

double rate_at(Moment moment, double rate) {
  return rate / std::sqrt(static_cast<double>(moment.steps));
}

}  // namespace

at::Tensor in_fast_layout(const at::Tensor& weight) {
  return weight.dim() == 4 ? weight.contiguous(at::MemoryFormat::ChannelsLast) : weight;
}

Variable::Variable(at::Tensor value)
    : value_(std::move(value)),
      mean_(at::zeros_like(value_)),
      square_(at::zeros_like(value_)),
      steps_(at::zeros({}, value_.options())) {}

void Variable::descend(const at::Tensor& gradient, double rate) {
  const bool matches = gradient.strides() == value_.strides() && gradient.dtype() == value_.dtype();
  // The gradient of one value among millions is far below the usual epsilon.
  at::_fused_adam_(value_, matches ? gradient : at::empty_like(value_).copy_(gradient), mean_,
                   square_, {}, steps_.add_(1), rate, /*beta1=*/0.9, /*beta2=*/0.99,
                   /*weight_decay=*/0, /*eps=*/1e-15, /*amsgrad=*/false, /*maximize=*/false);
}

RoundingLearner::RoundingLearner(const Quantizer& quantizer, const at::Tensor& weight)
    : original_(weight.detach()),
      side_(in_fast_layout(original_).to(at::kFloat, false, /*copy=*/true)) {
  const Grid grid = quantizer.grid();
  const auto along_axis = [&](const at::Tensor& values) {
    const int64_t rank = weight.dim();
    return grid.axis ? flat::along(values, (*grid.axis + rank) % rank, rank) : values;
  };
  at::Tensor step = along_axis(quantizer.scale());
  step = grid.smoothing.defined() ? step.mul(grid.smoothing) : step;
  const at::Tensor zero = along_axis(quantizer.zero_point());
  const at::Tensor& level =
      side_.value().div_(step).clamp_(zero.neg().add(grid.low), zero.neg().add(grid.high));
  const at::Tensor down = level.floor();
  nearest_side_ = level.round().gt(down);
  reach_ = level.ceil().sub_(down).mul_(step).div_(2);
  level.sub_(down).mul_(2).sub_(1);
  middle_ = down.mul_(step).add_(reach_);
  refresh();
}

void RoundingLearner::refresh() {
  soft_.reset();
  soft_ = middle_.addcmul(reach_, side_.value()).to(original_.scalar_type()).requires_grad_();
}

void RoundingLearner::update(Moment moment) {
  const at::Tensor& side = side_.value();
  const double rate = rate_at(moment, kRoundingRate);
  // Adam gives the same move for the weight's gradient as for the side's, its positive multiple.
  if (soft_.grad().defined()) {
    side_.descend(soft_.grad(), rate);
  }
  // AdaRound's penalty, 1 - side^2. It is kept apart from Adam, as in AdamW, so that its strength
  // need not be tuned to the size of a block's error.
  const double late = std::max(moment.share_done() - kWarmUp, 0.0) / (1 - kWarmUp);
  side.mul_(1 + rate * kPull * late).clamp_(-1, 1);
  refresh();
}

at::Tensor RoundingLearner::shift() const {
  const at::Tensor up = side_.value().gt(0);
  return middle_.addcmul(reach_, up.mul(2).sub(1))
      .sub_(original_)
      .masked_fill_(up.eq(nearest_side_).logical_or_(reach_.eq(0)), 0)
      .to(LearnedRounding::kType)
      .contiguous();
}

StepLearner::StepLearner(Quantizer& quantizer)
    : quantizer_(quantizer),
      grid_(quantizer.grid()),
      step_(quantizer.scale()),
      log_factor_(at::zeros_like(step_).requires_grad_()),
      zero_point_(quantizer.zero_point().requires_grad_(
          quantizer.named_parameters().contains(kZeroPoint))) {
  grid_.unit = 1;
}

at::Tensor StepLearner::round(const at::Tensor& tensor) const {
  return fake_quantize(tensor, log_factor_.value().exp().mul(step_), zero_point_.value(), grid_);
}

void StepLearner::update(Moment moment) {
  const double rate =
      rate_at(moment, kStepRate) * (1 + std::cos(std::numbers::pi * moment.share_done())) / 2;
  const auto descend = [](Variable& variable, double by) {
    if (const at::Tensor gradient = std::exchange(variable.value().mutable_grad(), {});
        gradient.defined()) {
      variable.descend(gradient, by);
    }
  };
  descend(log_factor_, rate);
  // That moves the range's ends about as fast.
  descend(zero_point_, rate * (grid_.high - grid_.low) / 2);
  zero_point_.value().clamp_(grid_.low, grid_.high);
}

void StepLearner::finish() const {
  auto parameters = quantizer_.named_parameters();
  parameters["range"].mul_(log_factor_.value().exp());
  if (parameters.contains(kZeroPoint)) {
    parameters[kZeroPoint].copy_(zero_point_.value().round());
  }
}

at::Tensor Dropper::mix(const at::Tensor& rounded, const at::Tensor& exact) {
  constexpr int64_t kOffsets = 1 << 16;
  if (probability_ == 0) {
    return rounded;
  }
  const at::Tensor dense = rounded.is_non_overlapping_and_dense() ? rounded : rounded.contiguous();
  if (!draw_.defined() || draw_.numel() < dense.numel() + kOffsets) {
    draw_ =
        at::rand({dense.numel() + kOffsets}, at::detail::createCPUGenerator(random_()), at::kFloat)
            .lt_(probability_);
  }
  draw_ = draw_.to(dense.device(), dense.scalar_type());
  const auto offset = static_cast<int64_t>(random_() % kOffsets);
  return dense.lerp(exact, draw_.as_strided(dense.sizes(), dense.strides(), offset));
}

}  // namespace netfold::detail
