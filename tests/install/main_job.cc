// Wraps, counts, quantizes and runs a model, as a user's program would.
#include <netfold/netfold.h>
#include <torch/nn/modules/linear.h>
#include <torch/utils.h>

#include <iostream>

namespace {

struct Net : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) { return head(body(x).relu()); }

  torch::nn::Linear body = register_module("body", torch::nn::Linear(16, 32));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(32, 4));
};

}  // namespace

int main() try {
  torch::manual_seed(0);
  const auto model = std::make_shared<Net>();
  const torch::Tensor x = torch::randn({8, 16});
  auto net = netfold::wrap(model, {x});
  const int64_t macs = net.cost().macs;
  // Ranges that clip nothing leave only rounding errors.
  netfold::compress(net, netfold::Config::parse(R"({"compression": {"algorithm": "quantization",
                        "initializer": {"range": {"type": "min_max"}}}})"),
                    std::vector{x});
  const auto error = (net(x) - model->forward(x)).abs().max().item<float>();
  std::cout << macs << " MACs, INT8 error " << error << "\n";
  return macs == 5120 && error > 0 && error < 0.03 ? 0 : 1;
} catch (const netfold::Error& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
