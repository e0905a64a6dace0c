#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netfold/netfold.h>
#include <torch/torch.h>

#include "models/small_resnet.h"

namespace netfold {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using ::testing::UnorderedElementsAre;
using torch::Tensor;

Config algorithm(const std::string& name, const std::string& keys = "") {
  return Config::parse(R"({"compression": {"algorithm": ")" + name + '"' +
                       (keys.empty() ? "" : ",") + keys + "}}");
}
/// Rounding alone.
Config int8(const std::string& keys = "") {
  return algorithm("quantization",
                   R"("bias_correction": false)" + (keys.empty() ? "" : "," + keys));
}
const std::string kMinMax = R"("initializer": {"range": {"type": "min_max"}})";

std::vector<std::string> hooked(const Network& net) {
  std::vector<std::string> points;
  for (const InsertionCommand& command : net.hooks().list()) {
    points.push_back(command.point.address + ":" + std::to_string(command.point.port));
  }
  return points;
}

std::shared_ptr<Quantizer> quantizer(const Network& net, const std::string& address, int port) {
  return std::dynamic_pointer_cast<Quantizer>(
      net.hooks().get(InsertionPoint::operator_pre(address, port), "quantizer"));
}

/// PyTorch's own operators, with ranges worked out here.
Tensor round_activation(const Tensor& x, const Tensor& calibration) {
  const double low = std::min(calibration.min().item<double>(), 0.0);
  const double step = (std::max(calibration.max().item<double>(), 0.0) - low) / 255;
  return torch::fake_quantize_per_tensor_affine(x, step, std::lround(-low / step), 0, 255);
}
Tensor round_weight(const Tensor& w) {
  return torch::fake_quantize_per_channel_affine(w, w.detach().abs().flatten(1).amax(1) / 127,
                                                 torch::zeros({w.size(0)}, torch::kInt), 0, -127,
                                                 127);
}

struct ForkImpl : torch::nn::Module {
  Tensor forward(const Tensor& x) {
    const Tensor h = bn(stem(x)).relu_();
    const Tensor gate = torch::cat({left(h), right(h)}, 1);
    return head(gate * torch::sigmoid(gate));
  }
  torch::nn::Conv2d stem = register_module("stem", torch::nn::Conv2d(3, 4, 3));
  torch::nn::BatchNorm2d bn = register_module("bn", torch::nn::BatchNorm2d(4));
  torch::nn::Conv2d left = register_module("left", torch::nn::Conv2d(4, 2, 1));
  torch::nn::Conv2d right = register_module("right", torch::nn::Conv2d(4, 2, 1));
  torch::nn::Conv2d head = register_module("head", torch::nn::Conv2d(4, 2, 1));
};
TORCH_MODULE(Fork);

/// A residual block with stochastic depth, then attention with an optional padding mask.
struct MixedImpl : torch::nn::Module {
  Tensor forward(const Tensor& x, const Tensor& mask = {}) {
    Tensor h = stem(x);
    Tensor branch = conv(h);
    if (is_training()) {
      branch = branch * torch::empty({x.size(0), 1, 1}).bernoulli_(0.9).div_(0.9);
    }
    branch += h;
    const Tensor tokens = branch.transpose(1, 2);
    Tensor scores = query(tokens).matmul(tokens.transpose(1, 2));
    if (mask.defined()) {
      scores = scores + mask;
    }
    return torch::dropout(scores.softmax(-1), 0.1, is_training()).matmul(tokens);
  }
  torch::nn::Conv1d stem = register_module("stem", torch::nn::Conv1d(3, 4, 1));
  torch::nn::Conv1d conv = register_module("conv", torch::nn::Conv1d(4, 4, 1));
  torch::nn::Linear query = register_module("query", torch::nn::Linear(4, 4));
};
TORCH_MODULE(Mixed);

struct BranchImpl : torch::nn::Module {
  Tensor forward(const Tensor& x) { return x.sum().item<float>() > 0 ? a(x) : b(x); }
  torch::nn::Linear a = register_module("a", torch::nn::Linear(4, 4));
  torch::nn::Linear b = register_module("b", torch::nn::Linear(4, 4));
};
TORCH_MODULE(Branch);

/// Two residual sums, of which the second only moves boxes, as a detector's last steps do.
struct DetectorImpl : torch::nn::Module {
  Tensor forward(const Tensor& x, const Tensor& boxes) {
    const Tensor h = stem(x);
    const Tensor padded = torch::constant_pad_nd(h + body(h), {1, 1});
    return head(padded) + boxes;
  }
  torch::nn::Conv1d stem = register_module("stem", torch::nn::Conv1d(3, 4, 1));
  torch::nn::Conv1d body = register_module("body", torch::nn::Conv1d(4, 4, 1));
  torch::nn::Conv1d head = register_module("head", torch::nn::Conv1d(4, 4, 3));
};
TORCH_MODULE(Detector);

/// The angles of a rotary embedding, and a learned projection of the same positions.
struct RotaryImpl : torch::nn::Module {
  std::vector<Tensor> forward(const Tensor& positions) {
    const Tensor column = positions.to(torch::kFloat).unsqueeze(1);
    return {column.matmul(frequencies), project(column)};
  }
  Tensor frequencies = register_buffer("frequencies", torch::rand({1, 4}));
  torch::nn::Linear project = register_module("project", torch::nn::Linear(1, 4));
};
TORCH_MODULE(Rotary);

class CompressTest : public ::testing::Test {
 protected:
  CompressTest() { torch::manual_seed(1); }
};

TEST_F(CompressTest, Int8EqualsPyTorchsFakeQuantizationInValuesAndGradients) {
  torch::nn::Conv2d model(3, 5, 3);
  const Tensor x = torch::randn({4, 3, 6, 6});
  auto net = wrap(model, {x});
  EXPECT_EQ(compress(net, int8(kMinMax), std::vector{x}).stage(), Stage::kFull);

  const Tensor y = net(x);
  const Tensor expected =
      torch::conv2d(round_activation(x, x), round_weight(model->weight), model->bias);
  EXPECT_TRUE(y.allclose(expected, 1e-5, 1e-5));
  EXPECT_FALSE(y.allclose(model(x), 1e-4, 1e-4));
  EXPECT_TRUE(torch::autograd::grad({y.square().sum()}, {model->weight})[0].allclose(
      torch::autograd::grad({expected.square().sum()}, {model->weight})[0], 1e-4, 1e-4));
}

TEST_F(CompressTest, QuantizersStayOutOfChainsAndAreSharedByConsumers) {
  const Tensor x = torch::randn({2, 3, 6, 6});
  auto net = wrap(Fork(), {x});
  compress(net, int8(), std::vector{x});
  const auto conv = [](const std::string& name, int port) {
    return "Fork/Conv2d[" + name + "]/conv2d_0:" + std::to_string(port);
  };
  EXPECT_THAT(hooked(net), UnorderedElementsAre(conv("stem", 0), conv("stem", 1), conv("left", 0),
                                                conv("left", 1), conv("right", 0), conv("right", 1),
                                                conv("head", 0), conv("head", 1)));
  EXPECT_EQ(quantizer(net, "Fork/Conv2d[left]/conv2d_0", 0),
            quantizer(net, "Fork/Conv2d[right]/conv2d_0", 0));
  EXPECT_EQ(net.compressed_graph().size(), net.graph().size() + 7);
}

TEST_F(CompressTest, EveryQuantizerRunsInTrainingAndWithAMaskThatWasNeverRecorded) {
  const Tensor x = torch::randn({8, 3, 5});
  Mixed model;
  auto net = wrap(model, {x});
  compress(net, int8(), std::vector{x});
  EXPECT_THAT(hooked(net), AllOf(Contains("Mixed/add_0:0"), Contains("Mixed/add_0:1"),
                                 Contains("Mixed/matmul_1:0")));

  net->train();
  const Tensor mask = torch::tensor({0.0F, 0.0F, 0.0F, 0.0F, -INFINITY});
  net(x, mask).square().sum().backward();
  const auto quantizers = net.hooks().modules();
  ASSERT_GE(quantizers.size(), 10);
  for (const auto& [key, hook] : quantizers) {
    const Tensor gradient = hook->parameters()[0].grad();
    EXPECT_TRUE(gradient.defined() && gradient.isfinite().all().item<bool>()) << key;
  }
  EXPECT_THAT(net.unseen(), UnorderedElementsAre("Mixed/add"));
}

TEST_F(CompressTest, SumsAreRoundedOnlyOnTheWayToAnIntegerOperator) {
  const Tensor x = torch::randn({2, 3, 5});
  const Tensor boxes = torch::rand({2, 4, 5}) * 1000;
  Detector model;
  auto net = wrap(model, {x, boxes});
  compress(net, int8(kMinMax), std::vector{Example{x, boxes}});
  EXPECT_THAT(hooked(net), AllOf(Contains("Detector/add_0:0"), Contains("Detector/add_0:1")));
  // In 8 bits, the boxes would move by up to 2.
  EXPECT_LT((net(x, boxes) - model(x, boxes)).abs().max().item<float>(), 0.1);
}

TEST_F(CompressTest, PositionsBeyondTheCalibratedOnesKeepTheirAngles) {
  Rotary model;
  auto net = wrap(model, {torch::arange(4)});
  const auto rows = compress(net, int8(), std::vector{torch::arange(4)})
                        .statistics()["quantization"]
                        .tables.at("float");
  EXPECT_TRUE(net(torch::arange(1000))[0].equal(model(torch::arange(1000))[0]));
  EXPECT_THAT(hooked(net), Contains("Rotary/Linear[project]/addmm_0:2"));
  ASSERT_EQ(rows.size(), 1);
  EXPECT_EQ(rows[0].note, "it multiplies positions or a mask");
}

struct ResidualImpl : torch::nn::Module {
  Tensor forward(const Tensor& x) { return head(in_place ? conv(x).add_(x) : conv(x).add(x)); }
  bool in_place = true;
  torch::nn::Conv2d conv = register_module("conv", torch::nn::Conv2d(3, 3, 1));
  torch::nn::Conv2d head = register_module("head", torch::nn::Conv2d(3, 2, 1));
};

TEST_F(CompressTest, AnInPlaceSumIsQuantizedLikeItsOutOfPlaceSpelling) {
  const auto model = std::make_shared<ResidualImpl>();
  const Tensor x = torch::randn({2, 3, 4, 4});
  const auto outcome = [&](bool in_place) {
    model->in_place = in_place;
    auto net = wrap(model, {x});
    compress(net, int8(), std::vector{x});
    EXPECT_EQ(net.hooks().list().size(), 6);
    const Tensor y = net(x);
    return torch::cat(
        {y.flatten(),
         torch::autograd::grad({y.square().sum()}, {model->conv->weight})[0].flatten()});
  };
  EXPECT_TRUE(outcome(true).equal(outcome(false)));
}

TEST_F(CompressTest, CalibrationRecordsThePathsThatItMeets) {
  Branch model;
  const Tensor up = torch::rand({1, 4});
  auto net = wrap(model, {up});
  compress(net, int8(kMinMax), std::vector{up, -up});
  const Tensor both = torch::cat({up, -up});
  const Tensor expected =
      torch::linear(round_activation(-up, both), round_weight(model->b->weight), model->b->bias);
  EXPECT_TRUE(net(-up).allclose(expected, 1e-5, 1e-5));
  EXPECT_TRUE(net.unseen().empty());
}

TEST_F(CompressTest, LayersThatNoSampleReachesAreListed) {
  const Tensor up = torch::rand({1, 4});
  auto net = wrap(Branch(), {up}, {.more_examples = {-up}});
  const auto rows =
      compress(net, int8(), std::vector{up}).statistics()["quantization"].tables.at("float");
  ASSERT_EQ(rows.size(), 1);
  EXPECT_EQ(rows[0].name, "Branch/Linear[b]/addmm_0");
  EXPECT_EQ(rows[0].note, "no calibration sample reached it");
}

TEST_F(CompressTest, RangeEstimatorsGiveTheirHandCalculatedRanges) {
  const Tensor x = torch::tensor({{-1.0F, 2.0F}, {-3.0F, 6.0F}, {-2.0F, 1.0F}});
  const auto step = [&](const std::string& range, const std::vector<Tensor>& data) {
    auto net = wrap(torch::nn::Linear(2, 2), {x});
    compress(net, int8(R"("initializer": {"range": {)" + range + "}}"), data);
    return quantizer(net, "Linear/addmm_0", 1)->scale().item<double>();
  };
  EXPECT_NEAR(step(R"("type": "min_max")", {x}), 9.0 / 255, 1e-7);
  EXPECT_NEAR(step(R"("type": "mean_min_max")", {x}), 5.0 / 255, 1e-7);
  EXPECT_NEAR(step(R"("type": "mean_min_max")", x.split(2)), 5.0 / 255, 1e-7);
  EXPECT_NEAR(step(R"("type": "min_max", "num_init_samples": 1)", x.split(1)), 3.0 / 255, 1e-7);
  // 49 zeros and one 10 have the mean 0.2 and the deviation 1.4.
  const Tensor spike = torch::zeros({25, 2}).index_put_({0, 0}, 10);
  EXPECT_NEAR(step(R"("type": "threesigma")", {spike}), 4.4 / 255, 1e-7);
}

TEST_F(CompressTest, EachSpellingOfLinearIsSmoothedAndCorrected) {
  for (const Tensor& x : {torch::rand({64, 8}), torch::rand({16, 4, 8})}) {
    x.select(-1, 3).mul_(50);
    torch::nn::Linear model(8, 6);
    auto net = wrap(model, {x});
    const auto values =
        compress(
            net,
            algorithm("quantization", R"("weights": {"bits": 3}, "smooth_quant": {"alpha": 0.5})"),
            std::vector{x})
            .statistics()["quantization"]
            .values;
    EXPECT_EQ(values.at("smoothed_activations"), 1);
    EXPECT_EQ(values.at("corrected_biases"), 1);
    // Three bits move single outputs far more than their means.
    const Tensor error = (net(x) - model(x)).flatten(0, -2);
    EXPECT_LT(error.mean(0).abs().max().item<float>(), error.abs().max().item<float>() / 50);
  }
}

TEST_F(CompressTest, ObeysPrecisionKeysAndSelectors) {
  const Tensor x = torch::randn({2, 3, 6, 6});
  auto net = wrap(Fork(), {x}, {.ignored_scopes = {"right"}});
  compress(net, int8(R"("preset": "performance", "quantize_inputs": false, "quantize_outputs": true,
      "overflow_fix": "first_layer_only", "weights": {"per_channel": false},
      "activations": {"ignored_scopes": ["head"]},
      "scope_overrides": {"weights": {"Fork/NNCFConv2d[left]": {"bits": 4, "per_channel": true}}})"),
           std::vector{x});
  EXPECT_THAT(hooked(net),
              UnorderedElementsAre("Fork/Conv2d[stem]/conv2d_0:1", "Fork/Conv2d[left]/conv2d_0:0",
                                   "Fork/Conv2d[left]/conv2d_0:1", "Fork/Conv2d[head]/conv2d_0:1",
                                   "Fork/output_0:0"));
  EXPECT_EQ(quantizer(net, "Fork/Conv2d[stem]/conv2d_0", 1)->grid().high, 63);
  EXPECT_EQ(quantizer(net, "Fork/Conv2d[head]/conv2d_0", 1)->scale().numel(), 1);
  EXPECT_EQ(quantizer(net, "Fork/Conv2d[left]/conv2d_0", 1)->grid().low, -7);
  EXPECT_EQ(quantizer(net, "Fork/Conv2d[left]/conv2d_0", 1)->scale().numel(), 2);
  EXPECT_EQ(quantizer(net, "Fork/Conv2d[left]/conv2d_0", 0)->grid().high, 255);
  EXPECT_EQ(quantizer(net, "Fork/output_0", 0)->grid().low, -128);
}

TEST_F(CompressTest, ConstantCalibrationDataWorks) {
  for (const float value : {0.0F, 3.0F, -2.0F}) {
    torch::nn::Linear model(4, 2);
    const Tensor x = torch::full({2, 4}, value);
    auto net = wrap(model, {x});
    compress(net, int8(), std::vector{x});
    EXPECT_TRUE(
        net(x).allclose(torch::linear(x, round_weight(model->weight), model->bias), 1e-5, 1e-5));
  }
}

TEST_F(CompressTest, BadInputIsNamedAndChangesNothing) {
  Fork model;
  const Tensor x = torch::randn({2, 3, 6, 6});
  auto net = wrap(model, {x});
  const Tensor mean = model->bn->running_mean.clone();
  const auto fails = [&](const Config& config, const Data& data, const auto& message) {
    EXPECT_THAT([&] { compress(net, config, data); }, ThrowsMessage<Error>(message));
    EXPECT_TRUE(net.hooks().list().empty());
    EXPECT_TRUE(model->is_training());
    EXPECT_TRUE(model->bn->running_mean.equal(mean));
  };
  const auto with = [&](float value) {
    return std::vector{x, x.clone().index_put_({1, 0, 0, 0}, value)};
  };
  const auto names_the_place =
      AllOf(HasSubstr("sample 3 "), HasSubstr("Fork/Conv2d[stem]/conv2d_0"));
  fails(int8(), {}, HasSubstr("needs data"));
  fails(int8(), std::vector<Tensor>(), HasSubstr("is empty"));
  fails(int8(), with(NAN), AllOf(names_the_place, HasSubstr("NaN")));
  fails(int8(), with(INFINITY), AllOf(names_the_place, HasSubstr("infinity")));
  fails(int8(), std::vector{x, torch::randn({1, 5, 6, 6})},
        HasSubstr("sample 2 (float32[1, 5, 6, 6])"));
  fails(int8(R"("wieghts": {})"), std::vector{x},
        AllOf(HasSubstr("compression.wieghts"), HasSubstr("weights")));
  fails(int8(R"("weights": {"bits": 9})"), std::vector{x}, HasSubstr("compression.weights.bits"));
  fails(int8(R"("ignored_scopes": ["stme"])"), std::vector{x}, HasSubstr("Nearest: stem"));
  fails(int8(R"("ignored_scopes": ["*"])"), std::vector{x}, HasSubstr("finds no"));
  fails(algorithm("quantisation"), std::vector{x}, HasSubstr("quantization"));
  fails(
      Config::parse(
          R"({"compression": [{"algorithm": "magnitude_sparsity"}, {"algorithm": "quantization"}]})"),
      with(NAN), HasSubstr("NaN"));
}

TEST_F(CompressTest, SparsityFollowsItsScheduleAndLeavesTheWeightsAlone) {
  torch::nn::Linear model(torch::nn::LinearOptions(10, 1).bias(false));
  const Tensor weight =
      torch::tensor({{5.0F, -1.0F, 9.0F, 2.0F, -7.0F, 3.0F, 10.0F, -4.0F, 8.0F, 6.0F}});
  model->weight.set_data(weight.clone());
  const Tensor x = torch::eye(10);
  auto net = wrap(model, {x});
  const Controller controller =
      compress(net, algorithm("magnitude_sparsity", R"("sparsity_init": 0.2,
      "params": {"sparsity_target": 0.6, "sparsity_target_epoch": 2, "power": 1})"));
  const auto removes = [&](float count) {
    return net(x).t().equal(weight * (weight.abs() > count));
  };
  const torch::NoGradGuard no_grad;
  EXPECT_TRUE(removes(2));
  for (const float count : {2.0F, 4.0F, 6.0F, 6.0F}) {
    controller.scheduler.epoch_step();
    EXPECT_TRUE(removes(count)) << count;
    EXPECT_EQ(controller.stage(), count == 6 ? Stage::kFull : Stage::kPartial);
  }
  EXPECT_TRUE(model->weight.equal(weight));
  EXPECT_EQ(net.cost().effective_macs, 40);
  EXPECT_DOUBLE_EQ(controller.statistics()["magnitude_sparsity"].values.at("sparsity"), 0.6);
}

TEST_F(CompressTest, MasksComeBeforeQuantizersWhateverTheOrderInTheFile) {
  torch::nn::Conv2d model(torch::nn::Conv2dOptions(3, 4, 3).bias(false));
  const Tensor x = torch::randn({1, 3, 3, 3});
  auto net = wrap(model, {x});
  const Controller controller = compress(net, Config::parse(R"({"compression": [
      {"algorithm": "quantization", "bias_correction": false, "initializer": {"range": {"type": "min_max"}}},
      {"algorithm": "magnitude_sparsity", "sparsity_init": 0.5}]})"),
                                         std::vector{x});
  const Tensor masked = model->weight * (model->weight.abs() > model->weight.abs().median());
  EXPECT_TRUE(
      net(x).allclose(torch::conv2d(round_activation(x, x), round_weight(masked)), 1e-5, 1e-5));
  EXPECT_EQ(controller.children().size(), 2);
  const CostReport cost = net.cost();
  EXPECT_EQ(cost.parameters, 108);
  EXPECT_EQ(cost.compression_parameters, 4 + 2);
  EXPECT_EQ(cost.bit_operations, 54 * 8 * 8);
  EXPECT_EQ(cost.stored_bytes, 54 + 14 + 6 * 4);
}

TEST_F(CompressTest, ACompressedResidualNetworkTrainsItsWeightsAndRanges) {
  const Tensor x = torch::randn({16, 1, 28, 28});
  const Tensor labels = torch::randint(10, {16});
  auto net = wrap(examples::SmallResNet(), {x});
  compress(net, int8(), std::vector{x});
  const Tensor range = net.hooks().modules().back().second->parameters()[0];
  const Tensor first_range = range.clone();
  torch::optim::Adam optimizer(net->parameters(), 1e-3);
  std::vector<float> losses;
  for (int step = 0; step < 15; ++step) {
    const Tensor loss = torch::cross_entropy_loss(net(x), labels);
    optimizer.zero_grad();
    loss.backward();
    optimizer.step();
    losses.push_back(loss.item<float>());
  }
  EXPECT_LT(losses.back(), losses.front() / 10);
  EXPECT_FALSE(range.equal(first_range));
  net->to(torch::kBFloat16);
  EXPECT_EQ(net(x.to(torch::kBFloat16)).scalar_type(), torch::kBFloat16);
  EXPECT_EQ(range.scalar_type(), torch::kFloat);
}

}  // namespace
}  // namespace netfold
