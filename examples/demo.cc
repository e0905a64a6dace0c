// Trains a small residual network on Fashion-MNIST, then prunes, quantizes and fine-tunes it.
#include <netfold/netfold.h>

#include <iomanip>
#include <iostream>

#include "models/small_resnet.h"
#include "support/fashion_mnist.h"

namespace {

constexpr int64_t kBatch = 64;

constexpr const char* kConfig = R"({
  "compression": [
    {"algorithm": "magnitude_sparsity", "sparsity_init": 0.5,
     "params": {"sparsity_target": 0.8, "sparsity_target_epoch": 2}},
    {"algorithm": "quantization"}
  ]
})";

/// `model` is the plain model or the network; the plain one has a controller that does nothing.
template <typename Model>
void train(Model& model, const netfold::Controller& controller, const examples::Dataset& data,
           int64_t epochs, double rate, const std::string& title) {
  model->train();
  torch::optim::Adam optimizer(model->parameters(), rate);
  const int64_t steps = epochs * (data.size() / kBatch);
  netfold::Progress progress(title, steps);
  for (int64_t epoch = 0, step = 0; epoch < epochs; ++epoch) {
    controller.scheduler.epoch_step();
    const torch::Tensor order = torch::randperm(data.size());
    for (int64_t first = 0; first + kBatch <= data.size(); first += kBatch) {
      controller.scheduler.step();
      const double left = 1 - static_cast<double>(step) / static_cast<double>(steps);
      optimizer.param_groups()[0].options().set_lr(rate * left);
      const torch::Tensor batch = order.narrow(0, first, kBatch);
      const torch::Tensor loss =
          torch::cross_entropy_loss(model(data.images.index_select(0, batch)),
                                    data.labels.index_select(0, batch)) +
          controller.loss();
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      progress.set(++step, "loss " + std::to_string(loss.item<float>()));
    }
  }
}

template <typename Model>
double accuracy(Model& model, const examples::Dataset& data) {
  model->eval();
  const torch::NoGradGuard no_grad;
  const torch::Tensor logits = model(data.images);
  return 100 * logits.argmax(1).eq(data.labels).to(torch::kDouble).mean().item<double>();
}

}  // namespace

int main() try {
  torch::manual_seed(0);
  const auto [training, test] = examples::load_fashion_mnist();
  examples::SmallResNet model;
  train(model, netfold::Controller(), training, 4, 3e-3, "Training   ");
  const double original = accuracy(model, test);

  auto net = netfold::wrap(model, {training.images.narrow(0, 0, 1)});
  std::cout << "The model, for one image:\n" << net.cost();

  const auto controller =
      netfold::compress(net, netfold::Config::parse(kConfig), training.images.split(kBatch));
  const double calibrated = accuracy(net, test);
  train(net, controller, training, 4, 2e-3, "Fine-tuning");
  const double tuned = accuracy(net, test);
  const double sparsity = controller.statistics()["magnitude_sparsity"].values.at("sparsity");

  std::cout << "\nAfter compression:\n"
            << net.cost().table(1) << std::fixed << std::setprecision(1) << "\nAccuracy on "
            << test.size() << " test images\n"
            << "  float                              " << original << "%\n"
            << "  INT8, 50% sparse, only calibrated  " << calibrated << "%\n"
            << "  INT8, " << std::lround(100 * sparsity) << "% sparse, fine-tuned       " << tuned
            << "%\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
