// The README's example, on random images.
#include <netfold/netfold.h>

#include <iostream>

#include "models/resnet.h"

int main() {
  const examples::ResNet18 model;
  const torch::Tensor images = torch::randn({4, 3, 64, 64});
  const std::vector<torch::Tensor> calibration{images};

  auto net = netfold::wrap(model, {images});  // any torch::nn module, unmodified
  std::cout << net.cost();                    // MACs and parameters by module
  const auto config = netfold::Config::parse(R"({"compression": [
      {"algorithm": "magnitude_sparsity", "sparsity_init": 0.5},
      {"algorithm": "quantization"}]})");
  const auto controller = netfold::compress(net, config, calibration);
  const torch::Tensor logits = net(images);  // half the weights, in simulated INT8; it trains
  std::cout << controller.statistics()["magnitude_sparsity"].values.at("sparsity") << "\n";
  return logits.isfinite().all().item<bool>() ? 0 : 1;
}
