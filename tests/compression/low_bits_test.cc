#include <netfold/compression/blockwise/detail/tensor_cache.h>
#include <netfold/compression/compress.h>
#include <netfold/runtime/wrap.h>

#include "runtime/test_models.h"

namespace netfold::test {
namespace {

namespace nn = torch::nn;

/// Neither of its two residual blocks is a module.
struct Residual : nn::Module {
  Tensor forward(const Tensor& x) {
    Tensor h = stem(x).relu();
    h = (h + first(h)).relu();
    return head((h + second(h)).relu());
  }
  nn::Linear stem = register_module("stem", nn::Linear(16, 32));
  nn::Linear first = register_module("first", nn::Linear(32, 32));
  nn::Linear second = register_module("second", nn::Linear(32, 32));
  nn::Linear head = register_module("head", nn::Linear(32, 8));
};

class LowBits : public testing::Test {
 protected:
  LowBits() {
    torch::manual_seed(0);
    model = std::make_shared<Residual>();
    model->eval();
    // Learned rounding gains where inputs are correlated.
    const Tensor x = torch::randn({512, 4}).mm(torch::randn({4, 16}));
    data = x.slice(0, 0, 256).split(32);
    held_out = x.slice(0, 256);
  }

  static Config four_bits(const std::string& keys) {
    return Config::parse(
        R"({"compression": {"algorithm": "quantization", "weights": {"bits": 4}, )" + keys + "}}");
  }

  double error_of(const Tensor& output) const {
    const Tensor expected = model->forward(held_out);
    return ((output - expected).norm() / expected.norm()).item<double>();
  }

  std::shared_ptr<Residual> model;
  std::vector<Tensor> data;
  Tensor held_out;
};

TEST_F(LowBits, ReconstructionBeatsNearestRoundingOnOtherData) {
  auto nearest = wrap(model, {data[0]});
  compress(nearest, four_bits(R"("reconstruction": false)"), data);
  auto learned = wrap(model, {data[0]});
  compress(learned, four_bits(R"("reconstruction": {"iterations": 200})"), data);
  EXPECT_LT(error_of(learned(held_out)), 0.7 * error_of(nearest(held_out)));
}

TEST_F(LowBits, TheMetricSeesTheHooksOnTrial) {
  auto net = wrap(model, {data[0]});
  std::vector<double> errors;
  const auto metric = [&] { return -errors.emplace_back(error_of(net(held_out))); };
  const auto statistics =
      compress(net, four_bits(R"("accuracy_aware": {"max_drop": 0.05})"), data, metric)
          .statistics();
  EXPECT_EQ(errors.front(), 0);
  EXPECT_GT(std::ranges::max(errors), 0.05);
  EXPECT_EQ(statistics["quantization"].values.at("reached"), error_of(net(held_out)));
  EXPECT_LE(error_of(net(held_out)), 0.05);
}

TEST(TensorCache, SpillsPastItsBudgetAndUsesFreedRoomAgain) {
  torch::manual_seed(0);
  constexpr int64_t kBytes = int64_t{6} * 10 * 4;
  detail::TensorCache cache({.budget = 2 * kBytes});
  for (int round = 0; round < 3; ++round) {
    std::vector<std::pair<Tensor, detail::CachedTensor>> kept;
    for (int i = 0; i < 5; ++i) {
      const Tensor x = torch::randn({10, 6}).t();
      kept.emplace_back(x, cache.put(x));
    }
    for (const auto& [x, cached] : kept) {
      EXPECT_TRUE(cached.get().equal(x));
      EXPECT_EQ(cached.get().strides(), x.strides());
    }
  }
  EXPECT_EQ(cache.peak_in_memory(), 2 * kBytes);
  EXPECT_EQ(cache.peak_on_disk(), 3 * kBytes);
}

}  // namespace
}  // namespace netfold::test
