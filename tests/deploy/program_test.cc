#include <netfold/compression/checkpoint/safetensors.h>
#include <netfold/compression/compress.h>
#include <netfold/deploy/compare.h>
#include <netfold/deploy/detail/external/integer_convolution.h>
#include <netfold/deploy/program.h>
#include <unistd.h>

#include <random>
#include <thread>

#include "runtime/test_models.h"

namespace netfold::test {
namespace {

namespace nn = torch::nn;
using testing::HasSubstr;
using testing::ThrowsMessage;

Wrapped quantized(const std::shared_ptr<Net>& model, const Tensor& x,
                  const std::string& keys = "") {
  model->eval();
  Wrapped net = wrap(model, x);
  compress(net, Config::parse(R"({"compression": {"algorithm": "quantization")" + keys + "}}"),
           std::vector{x});
  return net;
}

/// A convolution with batch norm and a residual sum, then torch::nn's spelling of a linear layer on
/// three dimensions.
std::shared_ptr<Net> small_model() {
  auto net = plain();
  net->body =
      [stem = net->register_module("stem", nn::Conv2d(nn::Conv2dOptions(3, 8, 3).padding(1))),
       conv = net->register_module("conv", nn::Conv2d(nn::Conv2dOptions(8, 8, 3).padding(1))),
       norm = net->register_module("norm", nn::BatchNorm2d(8)),
       head = net->linear("head", 36, 5)](const Tensor& x) mutable {
        const Tensor y = stem->forward(x).relu_();
        return head(norm->forward(conv->forward(y)).add_(y).relu_().view({x.size(0), 8, 36}));
      };
  return net;
}

/// The share of values that differ by more than floats do.
double share_apart(const Tensor& actual, const Tensor& expected) {
  return (actual - expected)
      .abs()
      .gt(expected.abs().max() * 1e-4)
      .to(torch::kDouble)
      .mean()
      .item<double>();
}

class Frozen : public testing::Test {
 protected:
  ~Frozen() override { std::filesystem::remove(path); }

  static Tensor images(int64_t batch) { return torch::randn({batch, 3, 6, 6}); }

  Tensor x = (torch::manual_seed(0), images(4));
  Wrapped net = quantized(small_model(), x);
  Program program = freeze(net, x);
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("netfold_program_" + std::to_string(getpid()));
};

TEST_F(Frozen, FollowsTheSimulationInIntegers) {
  for (const int64_t batch : {1, 4, 9}) {
    const Tensor input = images(batch);
    EXPECT_LT(share_apart(program(input), net(input)), 0.05);
  }
  EXPECT_EQ(program.float_operators().empty(), detail::flat::has_integer_kernels());
  EXPECT_THAT(program.inputs()[0].shape, testing::ElementsAre("batch", "3", "6", "6"));
  const Comparison comparison = compare(net, x, program);
  EXPECT_EQ(comparison.layers.size(), 4);
  EXPECT_EQ(comparison.first_divergence, std::nullopt);
}

TEST_F(Frozen, RunsOnManyThreadsAtManySizes) {
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;
  const Program other = freeze(net, x);
  for (int64_t batch = 1; batch <= 5; ++batch) {
    expected.push_back(other(inputs.emplace_back(images(batch))));
  }
  std::atomic<int> wrong = 0;
  std::vector<std::thread> threads;
  for (size_t thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&, thread] {
      for (size_t i = thread; i < thread + 40; ++i) {
        wrong += program(inputs[i % 5]).equal(expected[i % 5]) ? 0 : 1;
      }
    });
  }
  std::ranges::for_each(threads, &std::thread::join);
  EXPECT_EQ(wrong, 0);
}

TEST_F(Frozen, KeepsItsResultsApart) {
  const Tensor first = program(x);
  const Tensor copy = first.clone();
  program(images(4));
  EXPECT_TRUE(first.equal(copy));
}

TEST_F(Frozen, LoadsWhatItSaved) {
  program.save(path);
  EXPECT_TRUE(load_program(path)(x).equal(program(x)));
}

TEST_F(Frozen, RefusesOtherFiles) {
  const auto expect_refusal = [&](const char* cause) {
    EXPECT_THAT([&] { load_program(path); }, ThrowsMessage<Error>(HasSubstr(cause)));
  };
  program.save(path);
  TensorFile file = read_safetensors(path);
  std::filesystem::resize_file(path, std::filesystem::file_size(path) - 1);
  expect_refusal("truncated");
  file.metadata["netfold.program"] = std::string(10000, '[');
  write_safetensors(path, file);
  expect_refusal("9 levels deep");
  file.metadata["netfold.program.version"] = "2";
  write_safetensors(path, file);
  expect_refusal("format version 2");
  write_safetensors(path, {file.tensors, {}});
  expect_refusal("holds no frozen program");
}

TEST(IntegerLayers, EqualTheSimulationForAnyGeometry) {
  for (uint32_t seed = 0; seed < 60; ++seed) {
    std::mt19937 random(seed);
    const auto pick = [&](int64_t low, int64_t high) {
      return std::uniform_int_distribution(low, high)(random);
    };
    torch::manual_seed(seed);
    const int64_t groups = pick(0, 1) == 0 ? 1 : pick(2, 20);
    const int64_t inputs = groups * pick(1, 5);
    const auto options = nn::Conv2dOptions(inputs, groups * pick(1, 3), {pick(1, 3), pick(1, 3)})
                             .stride({pick(1, 2), pick(1, 3)})
                             .padding(torch::ExpandingArray<2>({pick(0, 2), pick(0, 3)}))
                             .dilation({pick(1, 2), 1})
                             .groups(groups)
                             .bias(pick(0, 1) == 1);
    auto model = plain();
    model->body = [conv = model->register_module("conv", nn::Conv2d(options))](
                      const Tensor& x) mutable { return conv->forward(x); };
    Tensor x = torch::rand({pick(1, 3), inputs, pick(5, 9), pick(3, 40)}) -
               0.25 * static_cast<double>(pick(0, 1));
    x = pick(0, 1) == 0 ? x : x.contiguous(at::MemoryFormat::ChannelsLast);
    const Wrapped net =
        quantized(model, x, pick(0, 1) == 0 ? "" : R"(, "weights": {"mode": "asymmetric"})");
    EXPECT_EQ(share_apart(freeze(net, x)(x), net(x)), 0) << "seed " << seed;
  }
}

}  // namespace
}  // namespace netfold::test
