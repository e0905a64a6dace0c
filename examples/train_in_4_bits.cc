// Rounds a small residual network's weights and activations to 4 bits, and trains it back.
#include <netfold/netfold.h>

#include <iomanip>
#include <iostream>

#include "models/small_resnet.h"
#include "support/fashion_mnist.h"
#include "support/training.h"

int main() try {
  torch::manual_seed(0);
  const auto [training, test] = examples::load_fashion_mnist();
  examples::SmallResNet model;
  examples::train(model, netfold::Controller(), training, 8, 3e-3, "Training   ");
  const double original = examples::accuracy(model, test);

  auto net = netfold::wrap(model, {training.images.narrow(0, 0, 1)});
  // The default recipe loses only about a point here, which so few images cannot tell from chance.
  // One unclipped range for each tensor leaves training more to win back.
  const auto config = netfold::Config::parse(R"({"compression": {"algorithm": "quantization",
      "weights": {"bits": 4, "per_channel": false}, "activations": {"bits": 4},
      "initializer": {"range": {"type": "min_max"}}, "bias_correction": false}})");
  const auto controller = netfold::compress(net, config, training.images.split(examples::kBatch));
  const double calibrated = examples::accuracy(net, test);
  examples::train(net, controller, training, 4, 1e-3, "Fine-tuning");
  const double tuned = examples::accuracy(net, test);

  std::cout << std::fixed << std::setprecision(1) << "Accuracy on " << test.size()
            << " test images\n"
            << "  float                    " << original << "%\n"
            << "  4 bits, only calibrated  " << calibrated << "%\n"
            << "  4 bits, fine-tuned       " << tuned << "%\n";
  // Training must win back at least half of what rounding lost.
  return tuned >= (original + calibrated) / 2 ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
