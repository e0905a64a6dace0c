#include <ATen/ops/cat.h>
#include <ATen/ops/ones_like.h>
#include <netfold/compression/sparsity/detail/device_selection.h>

#include <cmath>

namespace netfold::detail {
namespace {

/// False for the `removed` least along `axis`, of which the earlier go first among equals.
at::Tensor without_least(const at::Tensor& importances, int64_t axis, int64_t removed) {
  const at::Tensor order = importances.argsort(/*stable=*/true, axis);
  return at::ones_like(importances, at::kBool).scatter_(axis, order.slice(axis, 0, removed), false);
}

at::Tensor importances_of(const at::Tensor& weight, WeightImportance importance) {
  at::Tensor magnitudes = weight.detach().to(at::kFloat).abs();
  if (importance == WeightImportance::kAbs) {
    return magnitudes;
  }
  const at::Tensor wide = magnitudes.to(at::kDouble);
  const at::Tensor norm = wide.square().sum().sqrt();
  return wide.mul(norm.masked_fill(norm.eq(0), 1).reciprocal()).to(at::kFloat);
}

}  // namespace

std::vector<at::Tensor> magnitude_masks_on_device(at::TensorList weights, double level,
                                                  WeightImportance importance,
                                                  at::TensorList spared) {
  std::vector<at::Tensor> parts;
  std::vector<int64_t> sizes;
  for (size_t i = 0; i < weights.size(); ++i) {
    at::Tensor own = importances_of(weights[i], importance);
    own = spared.empty() ? own : own.masked_fill_(spared[i], INFINITY);
    parts.push_back(own.flatten().to(weights[0].device()));
    sizes.push_back(own.numel());
  }
  const at::Tensor all = at::cat(parts);
  std::vector<at::Tensor> masks =
      without_least(all, 0, std::llround(level * static_cast<double>(all.numel())))
          .split_with_sizes(sizes);
  for (size_t i = 0; i < masks.size(); ++i) {
    masks[i] = masks[i].view(weights[i].sizes()).to(weights[i].device());
  }
  return masks;
}

at::Tensor two_of_four_mask_on_device(const at::Tensor& weight, int64_t input_axis) {
  const int64_t axis = c10::maybe_wrap_dim(input_axis, weight.dim());
  const at::Tensor groups = importances_of(weight, WeightImportance::kAbs).unflatten(axis, {-1, 4});
  return without_least(groups, axis + 1, 2).flatten(axis, axis + 1);
}

}  // namespace netfold::detail
