#include <c10/core/impl/COW.h>
#include <gmock/gmock.h>
#include <netfold/compression/quantization/kernels/summarize.h>
#include <netfold/graph/error.h>

#include <cmath>

#include "compression/kernel_cases.h"

namespace netfold {
namespace {

using testing::ElementsAre;

at::Tensor doubles(const std::vector<double>& values) { return torch::tensor(values, at::kDouble); }

TEST(Summarize, LeavesOutAndReportsNonFiniteValues) {
  const auto x = torch::tensor({{1.f, NAN, 3.f}, {-INFINITY, -2.f, -4.f}, {NAN, INFINITY, NAN}});
  test::for_each_instruction_set([&] {
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf, at::kDouble}) {
      for (const Summary& summary :
           {summarize(x.to(type), 0), summarize(x.to(type).t().contiguous(), -1)}) {
        EXPECT_THAT(summary.min, ElementsAre(1, -4, INFINITY));
        EXPECT_THAT(summary.max, ElementsAre(3, -2, -INFINITY));
        EXPECT_THAT(summary.sum, ElementsAre(4, -6, 0));
        EXPECT_THAT(summary.sum_of_squares, ElementsAre(10, 20, 0));
        EXPECT_EQ(summary.count, 3);
        EXPECT_FALSE(summary.finite);
      }
    }
  });
}

TEST(Summarize, MatchesReductionsInDoublePrecision) {
  test::for_each_kernel_case([](const at::Tensor& x, std::optional<int64_t> axis) {
    const auto rows = (axis ? x.movedim(*axis, 0).reshape({x.size(*axis), -1}) : x.reshape({1, -1}))
                          .to(at::kDouble);
    const Summary summary = summarize(x, axis);
    EXPECT_TRUE(torch::equal(torch::tensor(summary.min), rows.amin(1).to(at::kFloat)));
    EXPECT_TRUE(torch::equal(torch::tensor(summary.max), rows.amax(1).to(at::kFloat)));
    // Within a tile the sums are float32.
    const auto error = (doubles(summary.sum) - rows.sum(1)).abs();
    EXPECT_TRUE((error <= 1e-6 * rows.abs().sum(1)).all().item<bool>());
    EXPECT_TRUE(torch::allclose(doubles(summary.sum_of_squares), rows.square().sum(1), 1e-4, 0));
    EXPECT_EQ(summary.count, rows.size(1));
    EXPECT_TRUE(summary.finite);
  });
}

TEST(Summarize, GivesTheSameSumsOnAnyNumberOfThreads) {
  const auto x = torch::randn({700, 300});
  const auto compute = [&] { return std::pair(summarize(x).sum, summarize(x, 1).sum); };
  EXPECT_EQ(test::on_threads(1, compute), test::on_threads(3, compute));
}

TEST(Summarize, TakesEmptyAndIntegerTensors) {
  const Summary empty = summarize(torch::empty({0, 2}), 1);
  EXPECT_THAT(empty.min, ElementsAre(INFINITY, INFINITY));
  EXPECT_EQ(empty.count, 0);
  EXPECT_TRUE(empty.finite);
  EXPECT_THAT(summarize(torch::arange(4)).sum, ElementsAre(6));
}

TEST(Summarize, KeepsTheCopyOnWriteMark) {
  const auto x = torch::randn({8});
  x._lazy_clone();
  summarize(x);
  EXPECT_TRUE(c10::impl::cow::is_cow_data_ptr(x.storage().data_ptr()));
}

TEST(Summarize, RefusesBadArguments) {
  EXPECT_THROW(summarize(torch::ones({2}), 1), Error);
  EXPECT_THROW(summarize(torch::empty({2}, at::kMeta)), Error);
  EXPECT_THROW(summarize({}), Error);
}

}  // namespace
}  // namespace netfold
