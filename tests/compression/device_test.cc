// Every algorithm on a device that is not the CPU.
#include <gmock/gmock.h>
#include <netfold/compression/checkpoint/checkpoint.h>
#include <netfold/compression/compress.h>
#include <netfold/compression/folding/fold_batch_norm.h>
#include <netfold/compression/pruning/shrink.h>
#include <netfold/compression/strip.h>
#include <netfold/runtime/wrap.h>

#include "compression/simulated_device.h"

namespace netfold {
namespace {

using test::kSimulated;
using test::take_waits;
using testing::IsEmpty;
using torch::Tensor;
namespace nn = torch::nn;

struct Net : nn::Module {
  Tensor forward(const Tensor& x) {
    const Tensor h = norm(stem(x)).relu();
    const Tensor tokens = layer_norm(mix(h).flatten(2).transpose(1, 2));
    return head(hidden(tokens).relu()).mean(1);
  }
  nn::Conv2d stem = register_module("stem", nn::Conv2d(nn::Conv2dOptions(3, 16, 3).bias(false)));
  nn::BatchNorm2d norm = register_module("norm", nn::BatchNorm2d(16));
  nn::Conv2d mix = register_module("mix", nn::Conv2d(16, 32, 1));
  nn::LayerNorm layer_norm = register_module("layer_norm", nn::LayerNorm(std::vector<int64_t>{32}));
  nn::Linear hidden = register_module("hidden", nn::Linear(32, 32));
  nn::Linear head = register_module("head", nn::Linear(32, 4));
};

std::shared_ptr<Net> make_model(at::Device device) {
  torch::manual_seed(0);
  auto model = std::make_shared<Net>();
  model->to(device);
  model->eval();
  return model;
}

struct Compressed {
  Compressed(at::Device device, const std::string& algorithms)
      : model(make_model(device)),
        x(torch::randn({6, 3, 5, 5}).to(device)),
        net(wrap(model, {x})),
        controller(
            compress(net, Config::parse(R"({"compression": [)" + algorithms + "]}"), x.split(3))) {}

  void step() {
    controller.scheduler.step();
    net->zero_grad();
    const Tensor error = net(x).square().mean();
    (error + controller.loss()).backward();
  }

  std::shared_ptr<Net> model;
  Tensor x;
  decltype(wrap(model, {x})) net;
  Controller controller;
};

void expect_close(const Tensor& actual, const Tensor& expected) {
  EXPECT_EQ(actual.device(), kSimulated);
  EXPECT_LT((actual.cpu() - expected.cpu()).abs().max().item<float>(), 1e-5);
}

TEST(SimulatedDevice, NotesWaitsAndRefusesToMixDevices) {
  const Tensor x = torch::ones({3}, kSimulated);
  take_waits();
  EXPECT_EQ((x + x).sum().item<float>(), 6);
  x.cpu();
  x.nonzero();
  EXPECT_THAT(take_waits(), testing::ElementsAre("aten::_local_scalar_dense", "a copy to the host",
                                                 "aten::nonzero"));
  EXPECT_THROW(x + torch::ones({3}), c10::Error);
}

class OnDevice : public testing::TestWithParam<const char*> {};

constexpr const char* kPruning =
    R"({"algorithm": "filter_pruning", "params": {"prune_first_conv": true}})";

INSTANTIATE_TEST_SUITE_P(
    , OnDevice,
    testing::Values(
        R"({"algorithm": "quantization"})",
        R"({"algorithm": "quantization", "smooth_quant": {"alpha": 0.5}})",
        R"({"algorithm": "quantization", "preset": "performance", "weights": {"bits": 4},
            "initializer": {"range": {"type": "mean_percentile"}, "batchnorm_adaptation": {}}})",
        R"({"algorithm": "quantization", "weights": {"bits": 4},
            "reconstruction": {"iterations": 4, "cache": {"memory_mb": 0}}})",
        R"({"algorithm": "quantization", "weights": {"bits": 4},
            "accuracy_aware": {"max_bytes": 3500}})",
        R"({"algorithm": "weight_compression"})",
        R"({"algorithm": "weight_compression", "bits": 4, "group_size": 16, "method": "awq"})",
        R"({"algorithm": "weight_compression", "bits": 3, "group_size": 16, "method": "gptq"})",
        R"({"algorithm": "magnitude_sparsity", "sparsity_init": 0.3},
           {"algorithm": "knowledge_distillation", "type": "softmax"})",
        R"({"algorithm": "magnitude_sparsity", "params": {"pattern": "2:4"}})",
        R"({"algorithm": "magnitude_sparsity", "sparsity_init": 0.2, "params":
            {"update_per_optimizer_step": true, "steps_per_epoch": 2, "sparsity_target_epoch": 2}})",
        R"({"algorithm": "magnitude_sparsity", "sparsity_init": 0.2, "params": {"pattern": "2:4",
            "update_per_optimizer_step": true, "steps_per_epoch": 2, "sparsity_target_epoch": 2,
            "sparsity_level_setting_mode": "local", "weight_importance": "abs"}})",
        R"({"algorithm": "rb_sparsity"})", R"({"algorithm": "const_sparsity"})", kPruning,
        R"({"algorithm": "filter_pruning", "params": {"filter_importance": "geometric_median"}})",
        R"({"algorithm": "filter_pruning", "params": {"filter_importance": "taylor",
            "schedule": "exponential", "pruning_steps": 1}})"));

TEST_P(OnDevice, CompressesTrainsAndSavesAsOnTheCpu) {
  Compressed expected(at::kCPU, GetParam());
  Compressed actual(kSimulated, GetParam());
  for (Compressed* each : {&expected, &actual}) {
    for (int epoch = 0; epoch < 2; ++epoch) {
      each->controller.scheduler.epoch_step();
      each->step();
    }
  }
  expect_close(actual.net(actual.x), expected.net(expected.x));
  expect_close(actual.model->mix->weight.grad(), expected.model->mix->weight.grad());
  for (const auto& state : {actual.net->named_parameters(), actual.net->named_buffers()}) {
    for (const auto& entry : state) {
      EXPECT_EQ(entry->device(), kSimulated) << entry.key();
    }
  }
  EXPECT_EQ(actual.controller.statistics().algorithms[0].values,
            expected.controller.statistics().algorithms[0].values);
  EXPECT_EQ(actual.net.cost().macs, expected.net.cost().macs);
  EXPECT_EQ(strip(actual.net).at("head.weight").device(), kSimulated);

  const std::string path = testing::TempDir() + "device_test_" + std::to_string(getpid());
  save(actual.net, path);
  auto loaded = load(make_model(kSimulated), path);
  std::filesystem::remove(path);
  expect_close(loaded.net(actual.x), expected.net(expected.x));
}

TEST_P(OnDevice, ATrainingStepNeverWaitsForTheDevice) {
  Compressed compressed(kSimulated, GetParam());
  compressed.net->train();
  compressed.controller.scheduler.epoch_step();
  // The first step that finds gradients sends the Taylor importance's indices.
  compressed.step();
  compressed.step();
  take_waits();
  compressed.step();
  EXPECT_THAT(take_waits(), IsEmpty());
}

TEST(Device, ShrinksAndFolds) {
  Compressed pruned(kSimulated, kPruning);
  auto small = shrink(pruned.net);
  EXPECT_LT(small.cost().macs, pruned.net.cost().macs);
  expect_close(small(pruned.x), pruned.net(pruned.x));

  Compressed plain(kSimulated, "");
  EXPECT_EQ(fold_batch_norm(plain.net).size(), 1);
  expect_close(plain.net(plain.x), plain.model->forward(plain.x));
}

}  // namespace
}  // namespace netfold
