// The quantization kernels beside ATen's own, and beside a copy, which is the floor for one pass.
#include <benchmark/benchmark.h>
#include <netfold/compression/quantization/kernels/fake_quantize.h>
#include <netfold/compression/quantization/kernels/summarize.h>
#include <torch/torch.h>

#include <optional>
#include <string>

namespace {

struct Case {
  Case(const at::Tensor& input, std::optional<int64_t> axis)
      : x(input.requires_grad_()),
        scale(torch::full({axis ? input.size(*axis) : 1}, 0.02).requires_grad_()),
        zero_point(torch::zeros_like(scale)),
        grad(torch::randn_like(input)),
        grid{.axis = axis} {}

  at::Tensor netfold() const { return netfold::fake_quantize(x, scale, zero_point, grid); }

  at::Tensor aten() const {
    return grid.axis ? at::_fake_quantize_learnable_per_channel_affine(
                           x, scale, zero_point, *grid.axis, grid.low, grid.high)
                     : at::_fake_quantize_learnable_per_tensor_affine(x, scale, zero_point,
                                                                      grid.low, grid.high);
  }

  auto backward(const at::Tensor& y) const {
    return torch::autograd::grad({y}, {x, scale}, {grad});
  }

  at::Tensor x;
  at::Tensor scale;
  at::Tensor zero_point;
  at::Tensor grad;
  netfold::Grid grid;
};

enum class Gradients { kOff, kOn };

template <class Work>
void add(const std::string& name, Gradients gradients, Work work) {
  benchmark::RegisterBenchmark(name.c_str(),
                               [=](benchmark::State& state) {
                                 const at::AutoGradMode mode(gradients == Gradients::kOn);
                                 for (auto _ : state) benchmark::DoNotOptimize(work());
                               })
      ->Unit(benchmark::kMicrosecond)
      ->UseRealTime();
}

void add_case(const std::string& name, const Case& c) {
  add(name + "/copy", Gradients::kOff, [=] { return c.x.clone(); });
  add(name + "/forward/netfold", Gradients::kOff, [=] { return c.netfold(); });
  add(name + "/forward/aten", Gradients::kOff, [=] { return c.aten(); });
  add(name + "/train/netfold", Gradients::kOn, [=] { return c.backward(c.netfold()); });
  add(name + "/train/aten", Gradients::kOn, [=] { return c.backward(c.aten()); });
  add(name + "/summarize/netfold", Gradients::kOff,
      [=] { return netfold::summarize(c.x, c.grid.axis); });
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  torch::manual_seed(0);
  add_case("tiny", {torch::randn({1, 64}), std::nullopt});
  add_case("activation", {torch::randn({8, 64, 56, 56}), std::nullopt});
  add_case("activation_bfloat16", {torch::randn({8, 64, 56, 56}, at::kBFloat16), std::nullopt});
  add_case("weight_per_channel", {torch::randn({512, 512, 3, 3}), 0});
  add_case("innermost_channel", {torch::randn({768, 3072}), 1});
  benchmark::RunSpecifiedBenchmarks();
  benchmark::Shutdown();
}
