#include <gtest/gtest.h>
#include <netfold/compression/sparsity/selection.h>
#include <netfold/graph/error.h>
#include <torch/torch.h>

namespace netfold {
namespace {

at::Tensor joined(at::TensorList tensors) { return at::flatten_dense_tensors(tensors); }

at::Tensor keep_by_sorting(const std::vector<at::Tensor>& weights, double level,
                           WeightImportance importance) {
  std::vector<at::Tensor> scores;
  for (const at::Tensor& weight : weights) {
    const at::Tensor magnitude = weight.detach().to(at::kDouble).abs();
    const bool normed = importance == WeightImportance::kNormedAbs && magnitude.any().item<bool>();
    scores.push_back((normed ? magnitude / magnitude.norm() : magnitude).to(at::kFloat));
  }
  const at::Tensor order = joined(scores).argsort(/*stable=*/true, 0, /*descending=*/false);
  const int64_t removed = std::llround(level * static_cast<double>(order.numel()));
  return at::ones({order.numel()}, at::kBool).index_fill(0, order.narrow(0, 0, removed), false);
}

TEST(MagnitudeMasks, EqualAStableSort) {
  torch::manual_seed(0);
  const std::vector<at::Tensor> weights = {
      torch::randn({8, 4, 3, 3}).contiguous(at::MemoryFormat::ChannelsLast).requires_grad_(),
      torch::randint(-2, 3, {50, 7}, at::kFloat).t(),
      1 + 1e-4 * torch::rand({1000}),
      torch::randn({33}).to(at::kBFloat16),
      torch::zeros({5}),
      torch::zeros({0, 3})};
  for (const auto importance : {WeightImportance::kAbs, WeightImportance::kNormedAbs}) {
    for (const double level : {0.0, 0.001, 0.03, 0.25, 0.5, 0.77, 0.999, 1.0}) {
      const auto masks = magnitude_masks(weights, level, importance);
      EXPECT_TRUE(joined(masks).equal(keep_by_sorting(weights, level, importance))) << level;
      EXPECT_EQ(masks[1].sizes(), weights[1].sizes());
    }
  }
}

TEST(MagnitudeMasks, RemoveTheExactShareOfEqualWeights) {
  const auto masks =
      magnitude_masks({torch::ones({2}), -torch::ones({3})}, 0.6, WeightImportance::kAbs);
  EXPECT_TRUE(joined(masks).equal(torch::tensor({false, false, false, true, true})));
}

TEST(MagnitudeMasks, LeaveCopyOnWriteStorageShared) {
  const at::Tensor weight = torch::randn({16});
  const at::Tensor lazy = at::_lazy_clone(weight);
  magnitude_masks({lazy}, 0.5, WeightImportance::kNormedAbs);
  EXPECT_EQ(lazy.const_data_ptr(), weight.const_data_ptr());
}

TEST(MagnitudeMasks, RefuseBadInput) {
  const auto kind = WeightImportance::kAbs;
  EXPECT_THROW(magnitude_masks({torch::ones({2})}, 1.5, kind), Error);
  EXPECT_THROW(magnitude_masks({torch::ones({2})}, NAN, kind), Error);
  EXPECT_THROW(magnitude_masks({torch::full({2}, NAN)}, 0.5, kind), Error);
  EXPECT_THROW(magnitude_masks({torch::ones({2}, at::kLong)}, 0.5, kind), Error);
  EXPECT_THROW(magnitude_masks({torch::empty({2}, at::kMeta)}, 0.5, kind), Error);
}

TEST(TwoOfFourMask, EqualsAStableSortOfEachGroup) {
  torch::manual_seed(0);
  const at::Tensor weight = torch::randint(-3, 4, {4, 8, 3, 12}, at::kFloat);
  for (const int64_t axis : {0, 1, -1}) {
    const auto groups = [&](const at::Tensor& all) {
      return all.movedim(axis, -1).reshape({-1, 4});
    };
    const at::Tensor ranks = groups(weight).abs().argsort(true, 1, false).argsort();
    EXPECT_TRUE(groups(two_of_four_mask(weight, axis)).equal(ranks >= 2)) << axis;
  }
  EXPECT_THROW(two_of_four_mask(weight, 2), Error);
  EXPECT_THROW(two_of_four_mask(weight, 4), Error);
}

}  // namespace
}  // namespace netfold
