#include <netfold/compression/compress.h>
#include <netfold/compression/strip.h>
#include <netfold/compression/weight_compression/detail/packed_matrix.h>
#include <netfold/runtime/wrap.h>

#include "compression/kernel_cases.h"
#include "runtime/test_models.h"

namespace netfold::test {
namespace {

Config packing(const std::string& keys) {
  return Config::parse(R"({"compression": {"algorithm": "weight_compression", )" + keys + "}}");
}

TEST(PackedLevels, HaveTheDocumentedLayout) {
  const Tensor levels = torch::tensor({{-4, -3, 0, 3, 2}}, torch::kChar);
  EXPECT_TRUE(
      detail::pack_levels(levels, 4).equal(torch::tensor({{0xB4, 0xA5, 0x08}}, torch::kByte)));
  // 0, 1, 4, 7 and 6: their two low bits in two bytes, and then their high bits.
  EXPECT_TRUE(detail::pack_levels(levels, 3).equal(
      torch::tensor({{0b10'00'00, 0b11'01, 0b11100}}, torch::kByte)));
}

TEST(PackedLevels, ComeBackAtEveryWidth) {
  torch::manual_seed(0);
  for (const int bits : {8, 4, 3}) {
    for (int64_t columns = 1; columns < 20; ++columns) {
      const int half = 1 << (bits - 1);
      const Tensor levels = torch::randint(-half, half, {3, columns}, torch::kChar);
      const Tensor codes = detail::pack_levels(levels, bits);
      EXPECT_EQ(codes.size(1), detail::packed_bytes(columns, bits));
      EXPECT_TRUE(detail::unpack_levels(codes, bits, columns).equal(levels));
    }
  }
}

TEST(WeightCompression, RunsBothSpellingsOfLinearWithoutTheFloats) {
  torch::manual_seed(0);
  const torch::NoGradGuard no_grad;
  torch::nn::Linear model(96, 24);
  const std::vector<Tensor> data{torch::randn({5, 96}), torch::randn({2, 7, 96})};
  auto net = wrap(model, {data[0]}, {.more_examples = {data[1]}});
  const auto statistics = compress(net, packing(R"("group_size": 64)"), data).statistics();
  EXPECT_EQ(statistics["weight_compression"].values.at("packed_matrices"), 1);
  const Tensor weight = strip(net).at("weight");
  EXPECT_EQ(net.release_float_weights(), 96 * 24 * 4);
  EXPECT_TRUE(model->weight.isnan().all().item<bool>());
  for (const Tensor& x : data) {
    const Tensor expected = torch::linear(x, weight, model->bias);
    EXPECT_LT((net(x) - expected).norm().item<double>(), 0.005 * expected.norm().item<double>());
  }
}

TEST(WeightCompression, IsAsAccurateOnEveryInstructionSet) {
  torch::manual_seed(0);
  const torch::NoGradGuard no_grad;
  torch::nn::Linear model(70, 40);
  const std::vector<Tensor> data{torch::randn({300, 70}) * torch::randn(70).exp() + 1};
  for (const std::string method : {"nearest", "awq", "gptq"}) {
    std::vector<double> errors;
    for_each_instruction_set([&] {
      auto net = wrap(model, {data[0]});
      compress(net, packing(R"("group_size": 32, "method": ")" + method + "\""), data);
      errors.push_back((net(data[0]) - model(data[0])).norm().item<double>());
      // Without fused multiply-adds, a few ties break the other way.
      EXPECT_NEAR(errors.back(), errors.front(), 0.01 * errors.front());
    });
  }
}

}  // namespace
}  // namespace netfold::test
