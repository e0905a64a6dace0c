#include <c10/core/impl/COW.h>
#include <gmock/gmock.h>
#include <netfold/compression/quantization/kernels/detail/tiling.h>
#include <netfold/compression/quantization/kernels/fake_quantize.h>
#include <netfold/graph/error.h>

#include <cmath>
#include <mutex>
#include <set>
#include <thread>

#include "compression/kernel_cases.h"

namespace netfold {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;
using Quantize = decltype(&fake_quantize);

constexpr float kInf = INFINITY;

bool same(const at::Tensor& a, const at::Tensor& b) {
  return a.scalar_type() == b.scalar_type() && a.sizes() == b.sizes() &&
         torch::allclose(a, b, 0, 0, /*equal_nan=*/true);
}

at::Tensor floats(std::vector<float> values) { return torch::tensor(values); }

// The gradients of x, the scale and the zero point.
std::vector<at::Tensor> gradients(Quantize quantize, const at::Tensor& x, const at::Tensor& scale,
                                  const at::Tensor& zero_point, const Grid& grid,
                                  const at::Tensor& grad) {
  const std::vector<at::Tensor> leaves{x.detach().requires_grad_(), scale.detach().requires_grad_(),
                                       zero_point.detach().requires_grad_()};
  return torch::autograd::grad({quantize(leaves[0], leaves[1], leaves[2], grid)}, leaves, {grad});
}

class ByHand : public testing::TestWithParam<Quantize> {
 protected:
  const Quantize quantize_ = GetParam();
};

INSTANTIATE_TEST_SUITE_P(, ByHand, testing::Values(&fake_quantize, &fake_quantize_reference),
                         [](const auto& info) { return info.index == 0 ? "Fused" : "Reference"; });

TEST_P(ByHand, RoundsHalvesToEvenAndClamps) {
  const auto x = floats({0.25, 0.75, 1.25, -0.25, -0.75, 9, -9, kInf, -kInf, NAN});
  EXPECT_TRUE(same(quantize_(x, floats({0.5}), {}, {-4, 3}),
                   floats({0, 1, 1, 0, -1, 1.5, -2, 1.5, -2, NAN})));
}

TEST_P(ByHand, RoundsBeforeAddingTheZeroPoint) {
  EXPECT_TRUE(same(quantize_(floats({0.5, 1.5, -5, 9}), floats({1}), floats({0.8}), {0, 7}),
                   floats({0, 2, -1, 6})));
}

TEST_P(ByHand, ClampsTheZeroPointIntoTheGrid) {
  EXPECT_TRUE(
      same(quantize_(floats({-9, 0, 2}), floats({1}), floats({40}), {0, 7}), floats({-7, 0, 0})));
}

TEST_P(ByHand, SurvivesNegativeAndZeroScales) {
  const auto x = floats({0.8, 0, 0.8, 0}).view({2, 2});
  EXPECT_TRUE(same(quantize_(x, floats({-0.5, 0}), {}, {-4, 3, -2}),
                   floats({1, 0, 3 * kSmallestScale, 0}).view({2, 2})));
  const auto grads =
      gradients(quantize_, x, floats({-0.5, 0}), floats({0}), {-4, 2, 0}, torch::ones({2, 2}));
  EXPECT_FLOAT_EQ(grads[1][0].item<float>(), -(2 - 1.6f) / 2);
  EXPECT_FLOAT_EQ(grads[1][1].item<float>(), 1);
}

TEST_P(ByHand, LearnsAsInLsq) {
  // The levels run from -1 to 3, and the factor is 1 / sqrt(4 * 4).
  const auto grads = gradients(quantize_, floats({0.625, 0.875, kInf, -3}), floats({0.5}),
                               floats({1}), {0, 4}, floats({1, 2, 4, 8}));
  EXPECT_TRUE(same(grads[0], floats({1, 2, 0, 0})));
  EXPECT_TRUE(same(grads[1], floats({(-0.25 + 2 * 0.25 + 4 * 3 - 8) / 4})));
  EXPECT_TRUE(same(grads[2], floats({-0.5 * (4 + 8) / 4})));
}

TEST_P(ByHand, StepsByTheScaleTimesTheUnit) {
  const auto x = floats({0.625, 0.875, kInf, -3});
  const Grid grid{.low = 0, .high = 4, .unit = 0.25};
  EXPECT_TRUE(same(quantize_(x, floats({2}), floats({1}), grid), floats({0.5, 1, 1.5, -0.5})));
  const auto grads = gradients(quantize_, x, floats({2}), floats({1}), grid, floats({1, 2, 4, 8}));
  EXPECT_TRUE(same(grads[1], floats({-0.25 + 2 * 0.25 + 4 * 3 - 8})));
  EXPECT_TRUE(same(grads[2], floats({-0.5 * (4 + 8) / 4})));
}

TEST_P(ByHand, DifferentiatesTwice) {
  const auto x = floats({0.3, 9}).requires_grad_();
  const auto weight = floats({2, 5}).requires_grad_();
  const auto y = (quantize_(x, floats({0.5}), {}, {-4, 3}) * weight).sum();
  const auto slope = torch::autograd::grad({y}, {x}, {}, true, /*create_graph=*/true)[0];
  EXPECT_TRUE(same(torch::autograd::grad({slope.square().sum()}, {weight})[0], floats({4, 0})));
}

TEST_P(ByHand, CarriesForwardModeGradients) {
  const uint64_t level = torch::autograd::forward_ad::enter_dual_level();
  const auto x = at::_make_dual(floats({0.3, 9}), floats({2, 5}), level);
  const auto tangent =
      std::get<1>(at::_unpack_dual(quantize_(x, floats({0.5}), {}, {-4, 3}), level));
  EXPECT_TRUE(same(tangent, floats({2, 0})));
  torch::autograd::forward_ad::exit_dual_level(level);
}

TEST_P(ByHand, TakesEmptyDoubleAndMetaTensors) {
  const auto grads = gradients(quantize_, torch::empty({0, 2}), floats({1, 2}), floats({0}),
                               {-4, 3, 1}, torch::empty({0, 2}));
  EXPECT_TRUE(same(grads[1], floats({0, 0})));
  EXPECT_TRUE(same(quantize_(torch::full({1}, 0.25 + 1e-12, at::kDouble), floats({0.5}), {}, {}),
                   torch::full({1}, 0.5, at::kDouble)));
  EXPECT_TRUE(quantize_(torch::empty({3}, at::kMeta), floats({1}), {}, {}).is_meta());
}

TEST_P(ByHand, RefusesBadArguments) {
  const auto refuses = [&](const at::Tensor& x, const at::Tensor& scale, const at::Tensor& zero,
                           const Grid& grid, const char* message) {
    EXPECT_THAT([&] { quantize_(x, scale, zero, grid); }, ThrowsMessage<Error>(HasSubstr(message)));
  };
  const auto x = torch::ones({2, 3});
  const auto one = floats({1});
  refuses(x, {}, {}, {}, "must be defined");
  refuses(x.to(at::kLong), one, {}, {}, "the input is Long");
  refuses(x, one, {}, {3, 3}, "low end, 3");
  refuses(x, one, {}, {.axis = 2}, "axis 2 is out of range");
  refuses(x, floats({1, 1}), {}, {}, "scale has 2 elements, but needs 1.");
  refuses(x, one, floats({1, 1}), {.axis = 1}, "zero_point has 2 elements");
}

TEST(FakeQuantize, MatchesTheReference) {
  test::for_each_kernel_case([](const at::Tensor& x, std::optional<int64_t> axis) {
    const int64_t channels = axis ? x.size(*axis) : 1;
    const auto scale = torch::rand({channels}) * 0.5 + 0.1;
    const auto zero = torch::rand({channels}) * 15;
    const Grid grid{0, 15, axis};
    const auto result = fake_quantize(x, scale, zero, grid);
    EXPECT_TRUE(same(result, fake_quantize_reference(x, scale, zero, grid)));
    if (x.is_non_overlapping_and_dense()) {
      EXPECT_EQ(result.strides(), x.strides());
    }

    const auto grad = torch::randn(x.sizes(), x.options());
    const auto actual = gradients(&fake_quantize, x, scale, zero, grid, grad);
    const auto expected = gradients(&fake_quantize_reference, x, scale, zero, grid, grad);
    EXPECT_TRUE(same(actual[0], expected[0]));
    // The two sum float32 terms in different orders.
    EXPECT_TRUE(torch::allclose(actual[1], expected[1], 1e-5, 1e-5));
    EXPECT_TRUE(torch::allclose(actual[2], expected[2], 1e-5, 1e-5));
  });
}

// A power of two scales exactly, so the unit changes no bit but the exponent of the scale's
// gradient.
TEST(FakeQuantize, AppliesTheUnitAsTheReferenceDoes) {
  test::for_each_kernel_case([](const at::Tensor& x, std::optional<int64_t> axis) {
    constexpr float kUnit = 1.0F / 128;
    const int64_t channels = axis ? x.size(*axis) : 1;
    const auto step = (torch::rand({channels}) * 0.5 + 0.1) * torch::randn({channels}).sign();
    const auto zero = torch::rand({channels}) * 15;
    const Grid grid{0, 15, axis, kUnit};
    EXPECT_TRUE(same(fake_quantize(x, step / kUnit, zero, grid),
                     fake_quantize_reference(x, step / kUnit, zero, grid)));

    const auto grad = torch::randn(x.sizes(), x.options());
    const auto actual = gradients(&fake_quantize, x, step / kUnit, zero, grid, grad);
    const auto expected = gradients(&fake_quantize_reference, x, step / kUnit, zero, grid, grad);
    EXPECT_TRUE(same(actual[0], expected[0]));
    EXPECT_TRUE(torch::allclose(actual[1] * kUnit, expected[1] * kUnit, 1e-5, 1e-5));
    EXPECT_TRUE(torch::allclose(actual[2], expected[2], 1e-5, 1e-5));

    const auto without_unit = gradients(&fake_quantize, x, step, zero, {0, 15, axis}, grad);
    EXPECT_TRUE(same(actual[1] * kUnit, without_unit[1]));
    EXPECT_TRUE(same(actual[2], without_unit[2]));
  });
}

TEST(FakeQuantize, SmoothsAsDividingAndMultiplyingDoes) {
  test::for_each_kernel_case([](const at::Tensor& x, std::optional<int64_t> axis) {
    for (int64_t along = 0; along < x.dim(); ++along) {
      std::vector<int64_t> shape(x.dim() - along, 1);
      shape[0] = x.size(along);
      // Powers of two scale exactly.
      const auto factors = torch::randint(0, 3, shape).exp2();
      const int64_t channels = axis ? x.size(*axis) : 1;
      const auto scale = torch::rand({channels}) * 0.5 + 0.1;
      const auto zero = torch::rand({channels}) * 15;
      const Grid grid{0, 15, axis, 1, factors};
      const Quantize by_hand = [](const auto& x, const auto& scale, const auto& zero,
                                  const Grid& grid) {
        const Grid plain{grid.low, grid.high, grid.axis};
        return (fake_quantize_reference(x.to(at::kFloat) / grid.smoothing, scale, zero, plain) *
                grid.smoothing)
            .to(x.scalar_type());
      };
      EXPECT_TRUE(same(fake_quantize(x, scale, zero, grid), by_hand(x, scale, zero, grid)));

      const auto grad = torch::randn(x.sizes(), x.options());
      const auto actual = gradients(&fake_quantize, x, scale, zero, grid, grad);
      const auto expected = gradients(by_hand, x, scale, zero, grid, grad);
      EXPECT_TRUE(same(actual[0], expected[0]));
      EXPECT_TRUE(torch::allclose(actual[1], expected[1], 1e-4, 1e-4));
      EXPECT_TRUE(torch::allclose(actual[2], expected[2], 1e-4, 1e-4));
    }
  });
}

TEST(FakeQuantize, MatchesTheReferenceOnEvery16BitValue) {
  const auto bits = torch::arange(-32768, 32768, at::kInt).to(at::kShort);
  test::for_each_instruction_set([&] {
    for (const at::ScalarType type : {at::kBFloat16, at::kHalf}) {
      for (const float step : {1e-7f, 0.1f, 700.f}) {
        EXPECT_TRUE(same(fake_quantize(bits.view(type), floats({step}), {}, {}),
                         fake_quantize_reference(bits.view(type), floats({step}), {}, {})))
            << type << " at scale " << step;
      }
    }
  });
}

TEST(FakeQuantize, TakesStridedAndNarrowParameters) {
  const auto x = torch::randn({4, 3});
  const auto scale = floats({0.5, 9, 0.25, 9, 0.125}).slice(0, 0, 5, 2);
  const auto zero = floats({3}).to(at::kHalf);
  EXPECT_TRUE(same(fake_quantize(x, scale, zero, {0, 7, 1}),
                   fake_quantize_reference(x, scale, zero, {0, 7, 1})));
}

TEST(FakeQuantize, GivesTheSameGradientsOnAnyNumberOfThreads) {
  const auto x = torch::randn({700, 300});
  const auto grad = torch::randn_like(x);
  for (const int64_t channels : {1, 300}) {
    const auto compute = [&] {
      return gradients(&fake_quantize, x, torch::full({channels}, 0.1), torch::ones({channels}),
                       {0, 15, 1}, grad);
    };
    const auto serial = test::on_threads(1, compute);
    const auto parallel = test::on_threads(3, compute);
    for (int i = 0; i < 3; ++i) EXPECT_TRUE(same(serial[i], parallel[i]));
  }
}

TEST(FakeQuantize, RecordsHistoryOnlyWhenNeeded) {
  const auto scale = floats({0.5});
  EXPECT_FALSE(fake_quantize(floats({1}), scale, {}, {}).requires_grad());
  scale.requires_grad_();
  fake_quantize(floats({9}), scale, {}, {-4, 4}).sum().backward();
  EXPECT_TRUE(same(scale.grad(), floats({2})));
  const at::NoGradGuard no_grad;
  EXPECT_FALSE(fake_quantize(floats({1}), scale, {}, {}).requires_grad());
}

TEST(FakeQuantize, WritesIntoNoGradientThatAnotherHolds) {
  const auto scale = floats({1});
  const auto x = floats({0, 9, 0, 9}).requires_grad_();
  const auto other = torch::zeros({4}).requires_grad_();
  const auto inside = floats({1, 0, 1, 0});
  const auto given = torch::ones({4});
  EXPECT_TRUE(
      same(torch::autograd::grad({fake_quantize(x, scale, {}, {-4, 3})}, {x}, {given})[0], inside));
  EXPECT_TRUE(same(given, torch::ones({4})));

  // A sum hands one tensor to both sides, here through a view.
  at::Tensor kept;
  const auto y = fake_quantize(x, scale, {}, {-4, 3});
  const auto z = fake_quantize(x, scale, {}, {-4, 3});
  z.register_hook([&](const at::Tensor& grad) { kept = grad; });
  const auto sum = other.view({2, 2}) + y.view({2, 2}) + z.view({2, 2});
  const auto grads = torch::autograd::grad({(sum * 2).sum()}, {x, other});
  EXPECT_TRUE(same(grads[0], 4 * inside));
  EXPECT_TRUE(same(grads[1], 2 * given));
  EXPECT_TRUE(same(kept, 2 * given));
}

TEST(FakeQuantize, ReusesOnlyTheMemoryOfResultsThatAreGone) {
  const at::Tensor x = at::randn({1 << 18});
  const auto rounded = [&](double step) {
    return fake_quantize(x, at::full({1}, step), {}, {-8, 7});
  };
  const at::Tensor kept = rounded(0.5).narrow(0, 0, 64);
  const void* const freed = rounded(0.25).const_data_ptr();
  at::Tensor next = rounded(1);
  EXPECT_EQ(next.const_data_ptr(), freed);
  // More than may lie idle.
  std::vector<at::Tensor> many(40);
  std::ranges::generate(many, [&] { return rounded(2); });
  many.clear();
  next.resize_({1 << 19});
  EXPECT_TRUE(next.narrow(0, 0, x.numel()).equal(x.round().clamp(-8, 7)));
  EXPECT_TRUE(kept.equal(x.narrow(0, 0, 64).mul(2).round().clamp(-8, 7).div(2)));
}

TEST(FakeQuantize, KeepsCopyOnWriteMarks) {
  const std::vector<at::Tensor> inputs{torch::randn({8}), floats({0.5}), floats({1})};
  for (const at::Tensor& input : inputs) input._lazy_clone();
  gradients(&fake_quantize, inputs[0], inputs[1], inputs[2], {}, torch::ones({8}));
  for (const at::Tensor& input : inputs) {
    EXPECT_TRUE(c10::impl::cow::is_cow_data_ptr(input.storage().data_ptr()));
  }
}

// Fails if OpenMP is off in the library, or on another runtime than LibTorch's.
TEST(Tiling, SharesTilesAmongLibTorchsThreads) {
  std::mutex mutex;
  std::set<std::thread::id> threads;
  const int64_t covered = test::on_threads(2, [&] {
    int64_t elements = 0;
    detail::Tiling(torch::empty({1 << 20}), std::nullopt).for_each([&](const detail::Tile& tile) {
      const std::lock_guard lock(mutex);
      threads.insert(std::this_thread::get_id());
      elements += tile.end.inner - tile.begin.inner;
      EXPECT_TRUE(at::in_parallel_region());
    });
    return elements;
  });
  EXPECT_EQ(covered, 1 << 20);
  EXPECT_EQ(threads.size(), 2u);
}

}  // namespace
}  // namespace netfold
