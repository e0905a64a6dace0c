// The examples of docs/hooks.md and docs/queries.md.
#include <netfold/netfold.h>

#include <iostream>

#include "models/resnet.h"

namespace {

struct Clip : netfold::ModuleHook {
  Sides sides() const override { return {.pre = false}; }
  torch::Tensor post_forward(const torch::Tensor& output) override { return output.clamp(-6, 6); }
  torch::Tensor backward(const torch::Tensor& gradient) override { return gradient.clamp(-1, 1); }
};

struct Activity : netfold::Algorithm {
  torch::Tensor loss() override { return 0.01 * term; }
  netfold::AlgorithmStatistics statistics() const override { return {"activity"}; }
  netfold::Stage stage() const override { return netfold::Stage::kFull; }

  torch::Tensor term;
};

struct ActivityBuilder : netfold::AlgorithmBuilder {
  std::string name() const override { return "activity"; }
  int priority() const override { return netfold::priority::kObservation; }

  std::shared_ptr<netfold::Algorithm> build(netfold::Network& draft) override {
    const auto algorithm = std::make_shared<Activity>();
    const auto points = draft.insertion_points(
        {.kind = netfold::PointKind::kOperatorPost, .metatype = netfold::Metatype::kActivation});
    const auto observe = [=](const torch::Tensor& y) { algorithm->term = y.abs().mean(); };
    draft.register_insertion_command({points.back(), observe, priority()});
    return algorithm;
  }
};

}  // namespace

int main() try {
  examples::ResNet18 model;
  model->eval();
  const torch::Tensor images = torch::randn({2, 3, 64, 64});
  auto net = netfold::wrap(model, {images});

  const netfold::Pattern chain("convolution batch_norm relu?");
  for (const auto& point : net.insertion_points({.selector = "layer4", .pattern = chain})) {
    std::cout << point << " " << c10::IntArrayRef(point.shape) << "\n";
  }
  std::cout << net.blocks().size() << " blocks\n";

  torch::Tensor features;
  net.hooks().append("layer4.1.bn2", "tap", [&](const torch::Tensor& y) { features = y; });
  net(images);

  net.register_algorithm(std::make_shared<ActivityBuilder>());
  const netfold::Controller controller = net.commit();
  net(images);
  controller.loss().backward();

  net.hooks().append("fc", "clip", std::make_shared<Clip>());
  std::cout << net.hooks() << netfold::fold_batch_norm(net).size() << " batch norms folded\n";
  return features.size(1) == 512 && net(images).max().item<float>() <= 6 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
