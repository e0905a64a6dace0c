#include <netfold/runtime/operators/operator_table.h>
#include <torch/library.h>

#include "models/resnet.h"
#include "runtime/test_models.h"

namespace netfold::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

TEST(Cost, OfResNet18IsTheSameInEveryMode) {
  examples::ResNet18 model;
  const Tensor x = torch::zeros({1, 3, 224, 224});
  const CostReport cost = wrap(model, x).cost();
  EXPECT_EQ(cost.macs, 1'814'073'344);
  EXPECT_EQ(cost.flops, 2 * cost.macs);
  EXPECT_EQ(cost.parameters, 11'689'512);
  EXPECT_THAT(cost.uncounted, IsEmpty());
  EXPECT_EQ(cost.modules.at("layer1.0").macs, 2 * 56 * 56 * 64 * 64 * 9);
  EXPECT_EQ(cost.modules.at("layer1.0").parameters, 2 * (64 * 64 * 9 + 2 * 64));
  EXPECT_EQ(cost.nodes.at("ResNet18/Linear[fc]/addmm_0").macs, 512'000);
  EXPECT_THAT(cost.table(), testing::HasSubstr("layer4"));

  model->eval();
  {
    const c10::InferenceMode inference;
    EXPECT_EQ(wrap(model, x).cost().macs, cost.macs);
  }
  for (Tensor& tensor : model->parameters()) {
    tensor.set_requires_grad(false);
  }
  EXPECT_EQ(wrap(model, x).cost().parameters, cost.parameters);
}

TEST(Cost, NeedsNoValues) {
  const auto model = plain();
  const Tensor w = model->register_parameter("w", torch::empty({5, 4}, torch::kMeta));
  model->body = [&](const Tensor& x) { return torch::linear(x, w).tanh(); };
  const CostReport cost = wrap(model, torch::empty({3, 4}, torch::kMeta)).cost();
  EXPECT_EQ(cost.macs, 60);
  EXPECT_EQ(cost.parameters, 20);
}

TEST(Cost, OfAttention) {
  const auto model =
      plain([](const Tensor& x) { return torch::scaled_dot_product_attention(x, x, x); });
  EXPECT_EQ(wrap(model, torch::ones({1, 12, 64, 64})).cost().macs, 6'291'456);
}

torch::nn::TransformerEncoderLayer encoder_layer(int64_t width, int64_t heads) {
  return torch::nn::TransformerEncoderLayer(
      torch::nn::TransformerEncoderLayerOptions(width, heads).dim_feedforward(width));
}

TEST(Cost, OfAnEncoderLayer) {
  // The C++ layer takes the sequence first.
  const CostReport cost = wrap(encoder_layer(512, 4), torch::ones({64, 1, 512})).cost();
  EXPECT_EQ(cost.macs, 104'857'600);
  EXPECT_THAT(cost.uncounted, IsEmpty());
}

TEST(Cost, OfAnLstmAndOfTheSameCellInALoop) {
  const Tensor x = torch::ones({5, 3, 10});
  EXPECT_EQ(wrap(torch::nn::LSTM(10, 20), x).cost().macs, 36'000);
  const auto model = plain();
  torch::nn::LSTMCell cell = model->register_module("cell", torch::nn::LSTMCell(10, 20));
  model->body = [&](const Tensor& steps) {
    std::optional<std::tuple<Tensor, Tensor>> state;
    for (const Tensor& step : steps.unbind()) {
      state = cell(step, state);
    }
    return std::get<0>(*state);
  };
  const auto net = wrap(model, x, {.more_examples = {torch::ones({9, 3, 10})}});
  EXPECT_EQ(net.cost().macs, 36'000);
  EXPECT_EQ(net.insertion_points({"cell", PointKind::kOperatorPost, Metatype::kRecurrent}).size(),
            2);
}

TEST(Cost, OfATransposedConvolution) {
  const auto net = wrap(torch::nn::ConvTranspose2d(32, 1, 3), torch::ones({1, 32, 1, 1}));
  EXPECT_EQ(net.cost().macs, 288);
}

TEST(Cost, CountsATiedParameterOnceAndLeavesTrainingOut) {
  const auto model = plain();
  auto a = model->linear("a");
  const Tensor tied = model->register_module("head", plain())->register_parameter("w", a->weight);
  model->body = [&](const Tensor& x) {
    const Tensor y = a(x).mm(tied);
    return model->is_training() ? y.mm(y.t()) : y;
  };
  const CostReport cost = wrap(model, torch::ones({3, 4})).cost();
  EXPECT_EQ(cost.parameters, 20);
  EXPECT_EQ(cost.macs, 2 * 3 * 4 * 4);
}

TORCH_LIBRARY(netfold_test, library) {
  library.def("gram", [](const Tensor& x) { return x.mm(x.t()); });
}

TEST(Cost, ListsAnOperatorWithoutAFormulaUntilItIsRegistered) {
  const auto gram = c10::Dispatcher::singleton()
                        .findSchemaOrThrow("netfold_test::gram", "")
                        .typed<Tensor(const Tensor&)>();
  const auto model = plain([&](const Tensor& x) { return gram.call(x).relu(); });
  const auto net = wrap(model, torch::ones({3, 4}));
  EXPECT_THAT(net.cost().uncounted, ElementsAre("Net/netfold_test::gram_0"));
  EXPECT_THAT(net.graph().at("Net/relu_0").inputs, ElementsAre("Net/netfold_test::gram_0"));

  register_operator("netfold_test::gram", {.work = [](const OperatorCall& call) {
                      const Tensor& x = call.arguments[0].toTensor();
                      return Work{x.size(0) * x.numel()};
                    }});
  const CostReport cost = wrap(model, torch::ones({3, 4})).cost();
  EXPECT_THAT(cost.uncounted, IsEmpty());
  EXPECT_EQ(cost.macs, 36);
}

/// The operators that Python's layers call in eval mode without gradients, in double precision.
struct Fused : testing::Test {
  void build(int64_t features, int64_t head_count) {
    width = features;
    heads = head_count;
    layer = model->register_module("layer", encoder_layer(width, heads));
    model->to(torch::kDouble);
    for (const Tensor& parameter : model->parameters()) {
      parameter.normal_(0, 0.3);
    }
  }

  Tensor encode(const Tensor& x, bool gelu, bool norm_first) {
    const auto& attention = layer->self_attn;
    return at::_transformer_encoder_layer_fwd(
        x, width, heads, attention->in_proj_weight, attention->in_proj_bias,
        attention->out_proj->weight, attention->out_proj->bias, gelu, norm_first, 1e-5,
        layer->norm1->weight, layer->norm1->bias, layer->norm2->weight, layer->norm2->bias,
        layer->linear1->weight, layer->linear1->bias, layer->linear2->weight, layer->linear2->bias,
        mask, mask_type);
  }

  Tensor attend(const Tensor& query, const Tensor& memory, bool weights, bool average) {
    const auto& attention = layer->self_attn;
    const auto [output, scores] = at::_native_multi_head_attention(
        query, memory, memory, width, heads, attention->in_proj_weight, attention->in_proj_bias,
        attention->out_proj->weight, attention->out_proj->bias, mask, weights, average, mask_type);
    return weights ? torch::cat({output.flatten(), scores.flatten()}) : output;
  }

  /// Under no mask, an attention mask, a padding mask and both merged.
  void expect_fused_result() {
    const Tensor x = torch::randn({2, 5, width}, torch::kDouble);
    const Tensor causal = torch::ones({5, 5}, torch::kBool).triu(1);
    const Tensor padding = torch::arange(5) >= torch::tensor({{5}, {3}});
    const Tensor merged = (causal | padding.view({2, 1, 1, 5})).repeat({1, heads, 1, 1});
    const std::vector<std::pair<std::optional<Tensor>, std::optional<int64_t>>> masks = {
        {}, {causal, 0}, {padding, 1}, {merged, 2}};
    for (const auto& each : masks) {
      std::tie(mask, mask_type) = each;
      EXPECT_LT((wrap(model, x)(x) - model->forward(x)).abs().max().item<double>(), 1e-12)
          << "mask type " << mask_type.value_or(-1);
    }
  }

  torch::NoGradGuard no_grad;
  std::shared_ptr<Net> model = plain();
  torch::nn::TransformerEncoderLayer layer{nullptr};
  int64_t width = 0;
  int64_t heads = 0;
  std::optional<Tensor> mask;
  std::optional<int64_t> mask_type;
};

TEST_F(Fused, AnEncoderLayerCostsWhatItsPartsDoAndRunsTheirHooks) {
  build(512, 4);
  model->body = [&](const Tensor& x) { return encode(x, false, false); };
  const Tensor x = torch::ones({1, 64, 512}, torch::kDouble);
  auto net = wrap(model, x);
  EXPECT_EQ(net.cost().macs, 104'857'600);
  const auto calls = count_calls(net, Point::module_post("layer.linear1"));
  net(x);
  EXPECT_EQ(*calls, 1);
}

TEST_F(Fused, AnEncoderLayerKeepsItsResult) {
  build(8, 2);
  for (const bool gelu : {false, true}) {
    for (const bool norm_first : {false, true}) {
      model->body = [&](const Tensor& x) { return encode(x, gelu, norm_first); };
      expect_fused_result();
    }
  }
}

TEST_F(Fused, AttentionKeepsItsResultAndWeights) {
  build(8, 2);
  for (const bool cross : {false, true}) {
    for (const int weights : {0, 1, 2}) {
      model->body = [&](const Tensor& x) {
        return attend(x, cross ? x.cos() : x, weights > 0, weights > 1);
      };
      expect_fused_result();
    }
  }
}

}  // namespace
}  // namespace netfold::test
