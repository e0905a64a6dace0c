// Times tracing and quantization from C++, as multiples of the plain model's time. The two sides
// alternate, and each figure is a median. An argument keeps the rows whose model name contains it.
// wide_benchmark.py reads the rows, whose fields are separated by tabs.
#include <benchmark/benchmark.h>
#include <malloc.h>
#include <netfold/netfold.h>
#include <netfold/runtime/detail/dispatch_key.h>

#include <chrono>
#include <cstdio>
#include <fstream>

#include "models.h"
#include "models/resnet.h"

namespace {

using Job = std::function<void()>;

struct LoopImpl : torch::nn::Module {
  torch::Tensor forward(const torch::Tensor& x) {
    torch::Tensor h = torch::zeros_like(x[0]);
    for (int64_t t = 0; t < x.size(0); ++t) {
      h = torch::tanh(a(x[t]) + b(h));
    }
    return h;
  }
  torch::nn::Linear a = register_module("a", torch::nn::Linear(64, 64));
  torch::nn::Linear b = register_module("b", torch::nn::Linear(64, 64));
};
TORCH_MODULE(Loop);

/// As many nodes as operators, each as cheap as an operator can be.
struct ChainImpl : torch::nn::Module {
  explicit ChainImpl(int64_t length) : length(length) {}
  torch::Tensor forward(torch::Tensor x) const {
    for (int64_t i = 0; i < length; ++i) {
      x = x.neg();
    }
    return x;
  }
  int64_t length;
};
TORCH_MODULE(Chain);

double seconds(const Job& job) {
  const auto start = std::chrono::steady_clock::now();
  job();
  // glibc tidies freed small blocks at the next large request. Each side pays for its own.
  const std::vector<char> large(size_t{1} << 16);
  benchmark::DoNotOptimize(large.data());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double status_megabytes(const std::string& key) {
  std::ifstream status("/proc/self/status");
  std::string word;
  while (status >> word && word != key) {
  }
  double kilobytes = 0;
  status >> kilobytes;
  return kilobytes / 1024;
}

/// How far one run raises the resident memory at its peak.
double megabytes(const Job& job) {
  malloc_trim(0);
  std::ofstream("/proc/self/clear_refs") << 5;
  const double before = status_megabytes("VmRSS:");
  job();
  return std::max(status_megabytes("VmHWM:") - before, 0.0);
}

struct Timing {
  double plain;
  double ours;
  double megabytes;
};

Timing alternate(const Job& plain, const Job& ours, size_t fewest_rounds = 7) {
  constexpr double kBudget = 1.5;
  // With few rounds each is long, and needs no warming up.
  if (fewest_rounds > 1) {
    plain();
    ours();
  }
  const double memory = megabytes(ours);
  std::vector<double> plain_times;
  std::vector<double> our_times;
  for (double spent = 0; spent < kBudget || our_times.size() < fewest_rounds;) {
    plain_times.push_back(seconds(plain));
    our_times.push_back(seconds(ours));
    spent += plain_times.back() + our_times.back();
  }
  const auto median = [](std::vector<double>& times) {
    std::ranges::sort(times);
    return times[times.size() / 2];
  };
  return {median(plain_times), median(our_times), memory};
}

void report(const std::string& model, const char* work, Timing timing) {
  std::printf("%-14s\t%-18s\t%10.3f\t%8.2f\t%6.0f\n", model.c_str(), work, 1e3 * timing.plain,
              timing.ours / timing.plain, timing.megabytes);
  std::fflush(stdout);
}

template <typename Model>
Job training_step(Model& model, const torch::Tensor& batch) {
  auto optimizer = std::make_shared<torch::optim::SGD>(
      model->parameters(), torch::optim::SGDOptions(1e-5).momentum(0.9));
  return [&model, batch, optimizer] {
    optimizer->zero_grad();
    model(batch).square().mean().backward();
    optimizer->step();
  };
}

template <typename Model>
void measure(const std::string& name, const torch::Tensor& input, const torch::Tensor& batch) {
  const auto config = netfold::Config::parse(R"({"compression": {"algorithm": "quantization",
      "initializer": {"range": {"num_init_samples": 1000000}}}})");
  const std::vector<torch::Tensor> data(100, input);
  Model model;
  model->eval();
  auto net = netfold::wrap(model, {input});
  {
    const torch::NoGradGuard no_grad;
    const Job plain = [&] { model(input); };
    report(name, "traced forward", alternate(plain, [&] { net(input); }));
    const Job both_modes = [&] {
      model->train();
      model(input);
      model->eval();
      model(input);
    };
    report(name, "wrap", alternate(both_modes, [&] { netfold::wrap(model, {input}); }));
    const Job hundred = [&] { std::ranges::for_each(data, [&](const auto& x) { model(x); }); };
    const Job calibrate = [&] {
      net = netfold::wrap(model, {input});
      netfold::compress(net, config, data);
    };
    report(name, "calibration", alternate(hundred, calibrate, 1));
    report(name, "simulated forward", alternate(plain, [&] { net(input); }));
  }
  Model twin;
  net->train();
  report(name, "training step", alternate(training_step(twin, batch), training_step(net, batch)));
}

void measure_chain(int64_t length) {
  const torch::NoGradGuard no_grad;
  const torch::Tensor x = torch::ones({1});
  Chain model(length);
  model->eval();
  const auto start = std::chrono::steady_clock::now();
  const auto net = netfold::wrap(model, {x});
  const std::chrono::duration<double> wrapping = std::chrono::steady_clock::now() - start;
  const Timing timing = alternate([&] { model(x); }, [&] { net(x); });
  // With no network active, the interceptor only passes each boxed call on.
  const Timing boxed =
      alternate([&] { model(x); },
                [&] {
                  const c10::impl::IncludeDispatchKeyGuard included(netfold::detail::kKey);
                  model(x);
                });
  const double ns = 1e9 / static_cast<double>(length);
  std::printf(
      "Chain of %ld nodes, ns an operator: plain %.0f, added %.0f (LibTorch's boxing %.0f), "
      "recording %.0f\n",
      length, ns * timing.plain, ns * (timing.ours - timing.plain), ns * (boxed.ours - boxed.plain),
      ns * wrapping.count() / 2);
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string filter = argc > 1 ? argv[1] : "";
  const auto wanted = [&](std::string_view name) { return name.contains(filter); };
  torch::manual_seed(0);
  std::printf("%-14s\t%-18s\t%10s\t%8s\t%6s\n", "Model", "Work", "Plain ms", "Ratio", "MB");
  if (wanted("Loop")) {
    measure<Loop>("Loop", torch::randn({100, 1, 64}), torch::randn({100, 8, 64}));
  }
  if (wanted("10x steps")) {
    measure<Loop>("10x steps", torch::randn({1000, 1, 64}), torch::randn({1000, 8, 64}));
  }
  if (wanted("ResNet-18")) {
    measure<examples::ResNet18>("ResNet-18", torch::randn({1, 3, 224, 224}),
                                torch::randn({8, 3, 224, 224}));
  }
  if (wanted("MobileNetV2")) {
    measure<benchmarks::MobileNetV2>("MobileNetV2", torch::randn({1, 3, 224, 224}),
                                     torch::randn({8, 3, 224, 224}));
  }
  if (wanted("DistilBERT")) {
    measure<benchmarks::DistilBert>("DistilBERT", torch::randint(1000, {1, 64}),
                                    torch::randint(1000, {8, 64}));
  }
  for (const int64_t length : {1'000, 100'000, 1'000'000}) {
    if (wanted("Chain of " + std::to_string(length) + " nodes")) {
      measure_chain(length);
    }
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
