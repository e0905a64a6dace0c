#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/linalg_cholesky_ex.h>
#include <netfold/compression/weight_compression/detail/methods.h>
#include <netfold/compression/weight_compression/detail/simd.h>

namespace netfold::detail {
namespace {

/// In larger groups AWQ leaves out the products of different inputs, whose cost grows with the
/// size.
constexpr int64_t kLargestBlock = 256;

/// A mean square that is typical of the inputs, whatever the outliers and the dead ones.
double typical(const at::Tensor& squares) {
  const at::Tensor alive = squares.masked_select(squares.gt(0));
  return alive.numel() > 0 ? alive.median().item<double>() : 1;
}

/// The Cholesky factor of the Hessian, with rows and columns in `order`, damped until there is one.
at::Tensor damped_factor(const InputMoments& moments, const at::Tensor& order, double damping) {
  const at::Tensor squares = moments.squares();
  // In proportion to each input's own spread, so that a few huge inputs do not drown the others.
  const at::Tensor unit = squares.sub(moments.mean().square())
                              .clamp_min(0)
                              .add(squares.add(typical(squares)), 0.01)
                              .index_select(0, order);
  const at::Tensor hessian = moments.products()[0].index_select(0, order).index_select(1, order);
  // The fewer vectors there were for each input, the more of their correlation is chance.
  damping += 0.5 * static_cast<double>(order.numel()) / static_cast<double>(moments.count());
  for (; damping < 1e12; damping *= 10) {
    hessian.diagonal().add_(unit, damping);
    auto [factor, failure] = at::linalg_cholesky_ex(hessian);
    if (failure.item<int>() == 0 && factor.diagonal().isfinite().all().item<bool>()) {
      return factor;
    }
  }
  return {};
}

}  // namespace

int64_t moments_width(PackingMethod method, const PackingFormat& format, int64_t columns) {
  if (method == PackingMethod::kGptq) {
    return columns;
  }
  return format.group_size <= kLargestBlock ? format.group_size : 1;
}

RoundingPlan plan_awq(const at::Tensor& matrix, const PackingFormat& format,
                      const InputMoments& moments) {
  const double floor = 1e-3 * typical(moments.squares());
  const at::Tensor importance = moments.squares().add(floor);
  RoundingPlan plan{.factors = search_factors(matrix, format, importance)};
  plan.importance = importance.mul(plan.factors.square());
  const at::Tensor& products = moments.products();
  if (products.size(1) != format.group_size) {
    return plan;
  }
  const auto by_group = [&](const at::Tensor& values) {
    return at::constant_pad_nd(values, {0, products.size(0) * format.group_size - values.numel()})
        .view({-1, format.group_size, 1});
  };
  const auto outer = [](const at::Tensor& columns) { return columns.mul(columns.mT()); };
  at::Tensor covariances = products.sub(outer(by_group(moments.mean())));
  covariances.diagonal(0, 1, 2).add_(floor);
  covariances.mul_(outer(by_group(plan.factors)));
  const int64_t padding = groups_in(format.group_size, kBlockStep) * kBlockStep - format.group_size;
  plan.blocks =
      at::constant_pad_nd(covariances.tril().add(covariances.tril(-1)), {0, padding, 0, padding})
          .contiguous();
  plan.mean = moments.mean().mul(plan.factors);
  return plan;
}

// With H = L L', errors e cost the sum over i of (L[i][i] e[i] + sum over j > i of L[j][i] e[j])^2.
// Rounding from the last input to the first, each can bring its own term close to zero. That is the
// paper's update, without the inverse of H.
RoundingPlan plan_gptq(const at::Tensor& matrix, const PackingFormat& format,
                       const InputMoments& moments, double damping) {
  const at::Tensor rising = moments.squares().argsort(/*stable=*/true, 0, false);
  const at::Tensor factor = damped_factor(moments, rising, damping);
  if (!factor.defined()) {
    return {};
  }
  const at::Tensor pivots = factor.diagonal().clone();
  const at::Tensor importance = pivots.index_copy(0, rising, pivots.square());
  RoundingPlan plan{.factors = search_factors(matrix, format, importance)};
  plan.importance = importance.mul(plan.factors.square());
  plan.order = rising.flip(0);
  plan.feedback = factor.div_(pivots).t().flip({0, 1}).contiguous();
  return plan;
}

RoundingPlan plan_vocabulary(const at::Tensor& matrix) {
  constexpr int64_t kSampledRows = 2048;
  const at::Tensor sample =
      matrix.slice(0, 0, matrix.size(0), groups_in(matrix.size(0), kSampledRows))
          .to(at::kCPU, at::kFloat);
  // Offsets would fill in the zeros of a mask. A padding row and a few zeros by chance are no mask.
  const at::Tensor zeros = sample.eq(0);
  const at::Tensor share = zeros.to(at::kFloat).mean(1);
  if (share.masked_fill(zeros.all(1), 0).mean().item<double>() > 1e-3 ||
      share.mean().item<double>() > 0.05) {
    return {};
  }
  const at::Tensor offsets = sample.mean(0);
  const at::Tensor variances = sample.sub(offsets).square().mean(0);
  return {.factors = variances.div(typical(variances)).sqrt().clamp(1.0 / 16, 16),
          .offsets = offsets};
}

}  // namespace netfold::detail
