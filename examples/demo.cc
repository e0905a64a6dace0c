// Trains a small residual network on Fashion-MNIST, then prunes, fine-tunes, shrinks and quantizes
// it.
#include <netfold/netfold.h>

#include <iomanip>
#include <iostream>

#include "models/small_resnet.h"
#include "support/fashion_mnist.h"
#include "support/training.h"

namespace {

using examples::accuracy;
using examples::kBatch;
using examples::train;

constexpr const char* kPruning = R"({"compression": {
  "algorithm": "filter_pruning", "pruning_init": 0.3,
  "params": {"pruning_flops_target": 0.6, "schedule": "exponential", "pruning_steps": 2,
             "prune_first_conv": true, "prune_downsample_convs": true}
}})";
constexpr const char* kQuantization = R"({"compression": {"algorithm": "quantization"}})";

}  // namespace

int main() try {
  torch::manual_seed(0);
  const auto [training, test] = examples::load_fashion_mnist();
  examples::SmallResNet model;
  train(model, netfold::Controller(), training, 4, 3e-3, "Training   ");
  const double original = accuracy(model, test);

  auto net = netfold::wrap(model, {training.images.narrow(0, 0, 1)});
  std::cout << "The model, for one image:\n" << net.cost();

  const auto controller = netfold::compress(net, netfold::Config::parse(kPruning));
  train(net, controller, training, 4, 2e-3, "Fine-tuning");
  const double masked = accuracy(net, test);

  auto small = netfold::shrink(net);
  const double shrunk = accuracy(small, test);
  netfold::compress(small, netfold::Config::parse(kQuantization), training.images.split(kBatch));
  const double quantized = accuracy(small, test);

  std::cout << "\nShrunk and quantized:\n"
            << small.cost().table(1) << std::fixed << std::setprecision(1) << "\nAccuracy on "
            << test.size() << " test images\n"
            << "  float                  " << original << "%\n"
            << "  pruned and fine-tuned  " << masked << "%\n"
            << "  shrunk                 " << shrunk << "%\n"
            << "  shrunk, in INT8        " << quantized << "%\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
