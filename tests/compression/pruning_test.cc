#include <gmock/gmock.h>
#include <netfold/compression/compress.h>
#include <netfold/compression/pruning/shrink.h>
#include <netfold/runtime/operators/operator_table.h>
#include <netfold/runtime/wrap_script.h>

#include <thread>

#include "models/small_resnet.h"
#include "runtime/test_models.h"

namespace netfold::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const ShrinkOptions kAllMustGo{[](const MaskedGroup& group) { ADD_FAILURE() << group.str(); }};

Controller prune_half(Network& net) {
  return compress(net, Config::parse(R"({"compression": {"algorithm": "filter_pruning", "params":
      {"prune_first_conv": true, "prune_downsample_convs": true}}})"));
}

void randomize(torch::nn::Module& model) {
  const torch::NoGradGuard no_grad;
  for (const auto& tensors : {model.parameters(), model.buffers()}) {
    for (const Tensor& tensor : tensors) {
      if (tensor.dim() == 1) {
        tensor.uniform_(0.5, 1.5);
      }
    }
  }
  model.eval();
}

bool close(const Tensor& a, const Tensor& b) { return a.allclose(b, 1e-4, 1e-4); }

std::vector<int64_t> shape(const Network& net, const std::string& key) {
  return net->named_parameters()[key].sizes().vec();
}

TEST(Shrink, GivesAnUnmodifiedModuleSmallerWeights) {
  torch::manual_seed(0);
  examples::SmallResNet model;
  randomize(*model);
  auto net = wrap(model, {torch::randn({1, 1, 28, 28})});
  prune_half(net);
  auto shrunk = shrink(net, kAllMustGo);

  const Tensor images = torch::randn({3, 1, 28, 28});
  EXPECT_TRUE(close(shrunk(images), net(images)));
  EXPECT_FALSE(close(shrunk(images), model(images)));
  EXPECT_THAT(shape(shrunk, "block2.conv1.weight"), ElementsAre(16, 8, 3, 3));
  EXPECT_THAT(shape(shrunk, "fc.weight"), ElementsAre(10, 16 * 7 * 7));
  EXPECT_EQ(shrunk->named_parameters().keys(), model->named_parameters().keys());
  EXPECT_EQ(shrunk.cost().macs, net.cost().effective_macs);
  int64_t parameters = 0;
  for (const Tensor& parameter : shrunk->parameters()) {
    parameters += parameter.numel();
  }
  EXPECT_EQ(shrunk.cost().parameters, parameters);

  std::vector<Tensor> results(4);
  std::vector<std::jthread> threads;
  for (Tensor& result : results) {
    threads.emplace_back([&] { result = shrunk(images); });
  }
  threads.clear();
  for (const Tensor& result : results) {
    EXPECT_TRUE(close(result, net(images)));
  }
}

TEST(Shrink, TrainsItsOwnWeightsAndStatistics) {
  torch::manual_seed(0);
  examples::SmallResNet model;
  const Tensor images = torch::randn({4, 1, 28, 28});
  auto net = wrap(model, {images});
  prune_half(net);
  auto shrunk = shrink(net, kAllMustGo);
  const auto train = [&](auto& network) {
    network->train();
    torch::optim::SGD optimizer(network->parameters(), 0.01);
    for (int step = 0; step < 2; ++step) {
      optimizer.zero_grad();
      network(images).square().mean().backward();
      optimizer.step();
    }
    network->eval();
    return network(images);
  };
  model->eval();
  const Tensor before = net(images);
  const Tensor trained = train(shrunk);
  EXPECT_TRUE(net(images).equal(before));
  EXPECT_EQ(model->bn->num_batches_tracked.item<int64_t>(), 0);
  EXPECT_FALSE(close(trained, before));
  EXPECT_TRUE(close(trained, train(net)));

  compress(shrunk, Config::parse(R"({"compression": {"algorithm": "quantization"}})"),
           std::vector{images});
  const double error = (shrunk(images) - trained).norm().div(trained.norm()).item<double>();
  EXPECT_GT(error, 0);
  EXPECT_LT(error, 0.1);
}

TEST(Shrink, CorrectsHeadsAndGroupsThatAreWrittenOut) {
  torch::manual_seed(0);
  auto model = plain();
  torch::nn::Conv1d depthwise = model->register_module(
      "depthwise", torch::nn::Conv1d(torch::nn::Conv1dOptions(16, 16, 1).groups(16)));
  model->body = [depthwise, qkv = model->linear("qkv", 6, 48),
                 out = model->linear("out", 16, 2)](const Tensor& x) mutable {
    const auto parts = qkv(x).view({x.size(0), -1, 3, 4, 4}).permute({2, 0, 3, 1, 4}).unbind();
    const Tensor mixed = torch::scaled_dot_product_attention(parts[0], parts[1], parts[2]);
    return out(depthwise(mixed.transpose(2, 3).reshape({x.size(0), 16, -1})).transpose(1, 2));
  };
  auto net = wrap(model, {torch::randn({1, 5, 6})});
  prune_half(net);
  auto shrunk = shrink(net, kAllMustGo);
  const Tensor x = torch::randn({3, 7, 6});
  EXPECT_THAT(shape(shrunk, "qkv.weight"), ElementsAre(24, 6));
  EXPECT_TRUE(close(shrunk(x), net(x)));

  prune_half(shrunk);
  auto again = shrink(shrunk, kAllMustGo);
  EXPECT_THAT(shape(again, "depthwise.weight"), ElementsAre(4, 1, 1));
  EXPECT_TRUE(close(again(x), shrunk(x)));
}

TEST(Shrink, FollowsWeightsThroughAliases) {
  torch::manual_seed(0);
  auto model = plain();
  auto a = model->linear("a", 4, 8);
  auto b = model->linear("b", 8, 8);
  auto c = model->linear("c", 8, 8);
  model->body = [a, b, c, d = model->linear("d", 8, 2),
                 taken = c->weight.t()](const Tensor& x) mutable {
    return d(torch::linear(a(x), b->weight.data()).matmul(taken));
  };
  const Tensor x = torch::randn({2, 4});
  auto net = wrap(model, {x});
  prune_half(net);
  auto shrunk = shrink(net, kAllMustGo);
  EXPECT_THAT(shape(shrunk, "b.weight"), ElementsAre(8, 4));
  const Tensor expected = net(x);
  EXPECT_TRUE(close(shrunk(x), expected));
  const torch::NoGradGuard no_grad;
  c->weight.zero_();
  EXPECT_TRUE(close(shrunk(x), expected));
}

TEST(Shrink, WorksOnTorchScript) {
  torch::manual_seed(0);
  torch::jit::Module module("Net");
  module.register_attribute("training", c10::BoolType::get(), false);
  module.register_parameter("a", torch::randn({12, 4}).requires_grad_(), false);
  module.register_parameter("b", torch::randn({2, 6}).requires_grad_(), false);
  module.define(R"(
def forward(self, x):
    gate, value = torch.linear(x, self.a).split(6, 1)
    return torch.linear(gate.sigmoid() * value, self.b)
)");
  const Tensor x = torch::randn({3, 4});
  ScriptNetwork net = wrap(module, {x});
  prune_half(net);
  const ScriptNetwork shrunk = shrink(net, kAllMustGo);
  EXPECT_THAT(shape(shrunk, "a"), ElementsAre(6, 4));
  EXPECT_TRUE(close(shrunk(x).toTensor(), net(x).toTensor()));
  shrunk(x).toTensor().sum().backward();
  EXPECT_TRUE(shrunk->named_parameters()["b"].grad().defined());
  EXPECT_FALSE(module.attr("b").toTensor().grad().defined());
}

TEST(Pruning, UsesARuleThatIsWrittenInCode) {
  torch::manual_seed(0);
  const auto make = [] {
    auto model = plain();
    model->body = [a = model->linear("a", 4, 8), b = model->linear("b", 8, 2)](
                      const Tensor& x) mutable { return b(a(x).fliplr()); };
    return model;
  };
  const Tensor x = torch::randn({3, 4});
  auto without = wrap(make(), {x});
  EXPECT_THAT(prune_half(without).statistics()["filter_pruning"].tables.at("whole")[0].note,
              HasSubstr("fliplr, which has no channel rule"));

  register_operator("fliplr", {.metatype = Metatype::kMove,
                               .channels = [](const OperatorCall& call, Channels& channels) {
                                 const Axis from = channels.axis(call.arguments[0].toTensor(), 1);
                                 channels.link(from, channels.axis(call.results[0].toTensor(), 1),
                                               [=](int64_t i) { return from.size - 1 - i; });
                               }});
  auto net = wrap(make(), {x});
  prune_half(net);
  auto shrunk = shrink(net, kAllMustGo);
  EXPECT_THAT(shape(shrunk, "b.weight"), ElementsAre(2, 4));
  EXPECT_TRUE(close(shrunk(x), net(x)));
}

}  // namespace
}  // namespace netfold::test
