// Repeats each kind of work for a long time, and fails if the heap grows. An argument divides the
// counts.
#include <malloc.h>
#include <netfold/netfold.h>
#include <unistd.h>

#include <cstdio>

namespace {

using torch::Tensor;

/// More than this between the first tenth and the end is a failure.
constexpr double kAllowedKilobytes = 64;

/// A loop, and a branch that is never recorded.
struct ModelImpl : torch::nn::Module {
  Tensor forward(const Tensor& x, int64_t steps = 2, bool detour = false) {
    Tensor h = stem(detour ? x.sin() : x).relu();
    for (int64_t step = 0; step < steps; ++step) {
      h = (cell(h) + h).tanh();
    }
    return head(h);
  }
  torch::nn::Linear stem = register_module("stem", torch::nn::Linear(8, 16));
  torch::nn::Linear cell = register_module("cell", torch::nn::Linear(16, 16));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(16, 4));
};
TORCH_MODULE(Model);

double heap_kilobytes() {
  const struct mallinfo2 heap = mallinfo2();
  return static_cast<double>(heap.uordblks + heap.hblkhd) / 1024;
}

double resident_megabytes() {
  double total = 0;
  double resident = 0;
  std::ifstream("/proc/self/statm") >> total >> resident;
  return resident * getpagesize() / (1 << 20);
}

bool stays_flat(const char* name, int64_t count, const std::function<void(int64_t)>& work) {
  double heap = 0;
  double resident = 0;
  for (int64_t round = 0; round < count; ++round) {
    if (round == count / 10) {
      resident = resident_megabytes();
      heap = heap_kilobytes();
    }
    work(round);
  }
  const double growth = heap_kilobytes() - heap;
  std::printf("%-44s %8ld %+14.1f %10.1f %8.1f\n", name, count, growth, resident,
              resident_megabytes());
  return growth <= kAllowedKilobytes;
}

}  // namespace

int main(int argc, char** argv) {
  const int64_t divisor = argc > 1 ? std::max(1, std::atoi(argv[1])) : 1;
  const int64_t forwards = 100'000 / divisor;
  const Tensor x = torch::randn({8, 8});
  const auto batch = [&](int64_t round) { return x.narrow(0, 0, 1 + round % 8); };
  const auto config = netfold::Config::parse(R"({"compression": [
      {"algorithm": "magnitude_sparsity", "sparsity_init": 0.3}, {"algorithm": "quantization"}]})");
  const auto compressed = [&] {
    auto net = netfold::wrap(Model(), {x});
    netfold::compress(net, config, std::vector{x});
    return net;
  };
  const auto net = compressed();
  const netfold::Program program = netfold::freeze(net, {x});
  torch::optim::SGD optimizer(net->parameters(), 1e-4);

  std::printf("%-44s %8s %14s %10s %8s\n", "From C++", "Rounds", "Heap growth KB", "MB early",
              "MB last");
  const bool flat[] = {stays_flat("Forwards, a third of them unrecorded", forwards,
                                  [&](int64_t round) {
                                    const torch::NoGradGuard no_grad;
                                    net(batch(round), 1 + round % 5, round % 3 == 0);
                                  }),
                       stays_flat("Training steps", forwards / 10,
                                  [&](int64_t round) {
                                    optimizer.zero_grad();
                                    net(batch(round)).square().mean().backward();
                                    optimizer.step();
                                  }),
                       stays_flat("Runs of a frozen program", forwards,
                                  [&](int64_t round) { program(batch(round)); }),
                       stays_flat("wrap, compress, a forward, destroy", forwards / 100,
                                  [&](int64_t /*round*/) { compressed()(x).sum().backward(); })};
  return std::ranges::contains(flat, false) ? 1 : 0;
}
