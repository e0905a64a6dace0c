// Trains a small residual network on Fashion-MNIST, then prunes, fine-tunes, shrinks, quantizes and
// freezes it.
#include <netfold/netfold.h>
#include <unistd.h>

#include <chrono>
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

double saved_kilobytes(const netfold::Program& program) {
  const auto path =
      std::filesystem::temp_directory_path() / ("netfold_demo_" + std::to_string(getpid()));
  program.save(path);
  const auto bytes = static_cast<double>(std::filesystem::file_size(path));
  std::filesystem::remove(path);
  return bytes / 1000;
}

/// The median of the calls that fit into a fifth of a second.
double milliseconds(auto& model, const torch::Tensor& images) {
  using Clock = std::chrono::steady_clock;
  const torch::NoGradGuard no_grad;
  model(images);
  std::vector<double> times;
  for (double total = 0; total < 200; total += times.back()) {
    const Clock::time_point start = Clock::now();
    model(images);
    times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

void print_row(const std::string& title, double before, double after, int decimals) {
  std::cout << "  " << std::left << std::setw(21) << title << std::right
            << std::setprecision(decimals) << std::setw(9) << before << std::setw(9) << after
            << std::setprecision(1) << std::setw(7) << before / after << "x\n";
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

  const auto controller = netfold::compress(net, netfold::Config::parse(kPruning));
  train(net, controller, training, 4, 2e-3, "Fine-tuning");
  const double masked = accuracy(net, test);

  auto small = netfold::shrink(net);
  const double shrunk = accuracy(small, test);
  netfold::compress(small, netfold::Config::parse(kQuantization), training.images.split(kBatch));
  const double quantized = accuracy(small, test);

  const torch::Tensor image = test.images.narrow(0, 0, 1);
  const netfold::Program program = netfold::freeze(small, {image});
  const torch::Tensor right = program(test.images).argmax(1).eq(test.labels);
  const double frozen = 100 * right.to(torch::kDouble).mean().item<double>();

  std::cout << "\nShrunk and quantized:\n"
            << small.cost().table(1) << std::fixed << std::setprecision(1) << "\nAccuracy on "
            << test.size() << " test images\n"
            << "  float                  " << original << "%\n"
            << "  pruned and fine-tuned  " << masked << "%\n"
            << "  shrunk                 " << shrunk << "%\n"
            << "  shrunk, in INT8        " << quantized << "%\n"
            << "  frozen, in integers    " << frozen << "%\n"
            << "\nSize and latency           before    after\n";
  model->eval();
  print_row("file, kB", saved_kilobytes(netfold::freeze(netfold::wrap(model, {image}), {image})),
            saved_kilobytes(program), 1);
  for (const int64_t batch : {int64_t{1}, kBatch}) {
    const torch::Tensor images = test.images.narrow(0, 0, batch);
    print_row("batch of " + std::to_string(batch) + ", ms", milliseconds(model, images),
              milliseconds(program, images), 3);
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
