// Checkpoints, distillation and strip through the C++ front ends.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netfold/netfold.h>
#include <torch/torch.h>

namespace netfold {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using torch::Tensor;

struct RecurrentImpl : torch::nn::Module {
  Tensor forward(Tensor x, int64_t steps = 2) {
    Tensor h = norm(stem(x.mul_(2)));
    for (int64_t step = 0; step < steps; ++step) {
      const IterationScope pass("steps");
      h = cell(h).tanh();
    }
    return head(h);
  }
  torch::nn::Linear stem = register_module("stem", torch::nn::Linear(4, 8));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(8));
  torch::nn::Linear cell = register_module("cell", torch::nn::Linear(8, 8));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(8, 3));
};
TORCH_MODULE(Recurrent);

Config config(const std::string& algorithms) {
  return Config::parse(R"({"compression": [)" + algorithms + "]}");
}

class Checkpoint : public ::testing::Test {
 protected:
  Checkpoint() {
    torch::manual_seed(0);
    x = torch::randn({16, 4});
  }
  ~Checkpoint() override { std::filesystem::remove(path); }

  static Tensor train(const ModuleNetwork<RecurrentImpl>& net, const Controller& controller,
                      int first, int last) {
    torch::optim::SGD optimizer(net->parameters(), 0.01);
    for (int step = first; step < last; ++step) {
      torch::manual_seed(step);
      controller.scheduler.epoch_step();
      optimizer.zero_grad();
      const Tensor error = net(torch::randn({8, 4}), step + 1).square().mean();
      (error + controller.loss()).backward();
      optimizer.step();
    }
    return net(torch::ones({2, 4}).cumsum(0), 7);
  }

  Tensor x;
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("netfold-checkpoint-" + std::to_string(getpid()));
};

TEST_F(Checkpoint, TrainingResumesInAFreshModel) {
  for (const std::string first :
       {R"("rb_sparsity")", R"("filter_pruning", "pruning_init": 0.25)",
        R"("magnitude_sparsity", "params": {"sparsity_target_epoch": 4})"}) {
    auto net = wrap(Recurrent(), {x, 3});
    const Controller controller = compress(net, config(R"(
        {"algorithm": "knowledge_distillation", "type": "softmax"},
        {"algorithm": "quantization", "initializer": {"batchnorm_adaptation": {}}},
        {"algorithm": )" + first + "}"),
                                           std::vector{x});
    train(net, controller, 0, 2);
    save(net, path);
    const Tensor expected = train(net, controller, 2, 5);
    const auto loaded = load(Recurrent(), path);
    EXPECT_TRUE(train(loaded.net, loaded.controller, 2, 5).equal(expected)) << first;
    EXPECT_EQ(c10::str(loaded.controller.statistics()), c10::str(controller.statistics()));
    EXPECT_TRUE(loaded.net.dry_run({x, 9}));
  }
}

TEST_F(Checkpoint, AShrunkNetworkLoadsIntoTheOriginalClass) {
  auto net = wrap(Recurrent(), {x, 3});
  net->eval();
  compress(
      net,
      config(
          R"({"algorithm": "filter_pruning", "pruning_init": 0.5, "params": {"prune_first_conv": true}})"));
  save(shrink(net), path);
  const auto loaded = load(Recurrent(), path);
  loaded.net->eval();
  EXPECT_EQ(loaded.net->named_parameters()["cell.weight"].sizes(), (c10::IntArrayRef{4, 4}));
  EXPECT_TRUE(loaded.net(x.clone()).allclose(net(x.clone()), 1e-4, 1e-5));
}

TEST_F(Checkpoint, AnotherModelIsLeftAlone) {
  save(wrap(Recurrent(), {x}), path);
  Recurrent other;
  other->head = other->replace_module("head", torch::nn::Linear(8, 5));
  const Tensor before = other->stem->weight.clone();
  EXPECT_THAT([&] { load(other, path); }, ThrowsMessage<Error>(HasSubstr("another model")));
  EXPECT_TRUE(other->stem->weight.equal(before));
}

TEST_F(Checkpoint, TheTeacherIsTheModelBeforeCompression) {
  Recurrent model;
  model->eval();
  const Tensor taught = model(x.clone(), 5).detach();
  auto net = wrap(model, {x});
  const Controller controller =
      compress(net, config(R"({"algorithm": "knowledge_distillation", "type": "mse"})"));
  model->cell->weight.data().mul_(2);
  const Tensor expected = model(x.clone(), 5);
  EXPECT_TRUE(net(x.clone(), 5).equal(expected));
  EXPECT_GT(controller.loss().item<double>(), 0);
  EXPECT_TRUE(controller.loss().allclose(torch::mse_loss(expected, taught)));
}

TEST_F(Checkpoint, StripGivesTransposedWeightsTheirPatternAndRounding) {
  Recurrent model;
  auto net = wrap(model, {x});
  compress(net, config(R"({"algorithm": "magnitude_sparsity", "params": {"pattern": "2:4"}},
                          {"algorithm": "quantization", "smooth_quant": false})"),
           std::vector{x});
  const Tensor groups = model->head->weight.detach().view({-1, 4});
  const Tensor kept = std::get<1>(groups.abs().topk(2));
  const Tensor masked =
      torch::zeros_like(groups).scatter(1, kept, groups.gather(1, kept)).view({3, 8});
  const Tensor expected = torch::fake_quantize_per_channel_affine(
      masked, masked.abs().amax(1) / 127, torch::zeros({3}, torch::kInt), 0, -127, 127);
  EXPECT_TRUE(strip(net).at("head.weight").allclose(expected));
}

TEST_F(Checkpoint, ALoaderWithWorkersServesSeveralPassesAndThenTraining) {
  const auto loader = torch::data::make_data_loader(
      torch::data::datasets::TensorDataset(x).map(
          torch::data::transforms::Stack<torch::data::TensorExample>()),
      torch::data::DataLoaderOptions(2).workers(1));
  auto net = wrap(Recurrent(), {x});
  compress(net, config(R"({"algorithm": "quantization", "initializer": {
      "range": {"num_init_samples": 4}, "batchnorm_adaptation": {"num_bn_adaptation_samples": 4}}})"),
           Data(*loader, [](const auto& batch) { return batch.data; }));
  int64_t samples = 0;
  for (const auto& batch : *loader) {
    samples += batch.data.size(0);
  }
  EXPECT_EQ(samples, 16);
}

}  // namespace
}  // namespace netfold
