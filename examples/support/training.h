#pragma once

#include <netfold/netfold.h>

#include "support/dataset.h"

namespace examples {

inline constexpr int64_t kBatch = 64;

/// `model` is the plain model or the network; the plain one has a controller that does nothing.
template <typename Model>
void train(Model& model, const netfold::Controller& controller, const Dataset& data, int64_t epochs,
           double rate, const std::string& title) {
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
      const torch::Tensor logits = model(data.images.index_select(0, batch));
      const torch::Tensor loss =
          torch::cross_entropy_loss(logits, data.labels.index_select(0, batch)) + controller.loss();
      optimizer.zero_grad();
      loss.backward();
      optimizer.step();
      progress.set(++step, "loss " + std::to_string(loss.item<float>()));
    }
  }
}

template <typename Model>
double accuracy(Model& model, const Dataset& data) {
  model->eval();
  const torch::NoGradGuard no_grad;
  const torch::Tensor logits = model(data.images);
  return 100 * logits.argmax(1).eq(data.labels).to(torch::kDouble).mean().item<double>();
}

}  // namespace examples
