#include <netfold/netfold.h>

#include "models/resnet.h"
#include "runtime/test_models.h"

namespace netfold::test {
namespace {

namespace nn = torch::nn;
using testing::IsEmpty;

void randomize_norms(nn::Module& model) {
  const torch::NoGradGuard no_grad;
  torch::manual_seed(0);
  for (const auto& named : {model.named_parameters(), model.named_buffers()}) {
    for (const auto& tensor : named) {
      if (tensor->dim() == 1) {
        tensor->uniform_(0.5, 1.5);
      }
    }
  }
  model.to(torch::kDouble);
  model.eval();
}

bool close(const Tensor& a, const Tensor& b) { return a.allclose(b, 1e-9, 1e-9); }

TEST(FoldBatchNorm, KeepsResNet18sOutputsAndItsStoredWeights) {
  examples::ResNet18 model;
  randomize_norms(*model);
  const Tensor x = torch::randn({2, 3, 32, 32}, torch::kDouble);
  const Tensor expected = model(x);
  auto net = wrap(model, x);
  EXPECT_EQ(fold_batch_norm(net).size(), 20);
  EXPECT_THAT(fold_batch_norm(net), IsEmpty());
  EXPECT_TRUE(close(net(x), expected));
  EXPECT_TRUE(same(model(x), expected));
  // No batch norm runs any more, so its statistics have no effect.
  model->bn1->running_mean.add_(1);
  EXPECT_TRUE(close(net(x), expected));
}

template <typename Layer, typename Norm>
void expect_folded(Layer layer, Norm norm, const std::vector<int64_t>& shape, size_t count = 1) {
  nn::Sequential model(layer, norm);
  randomize_norms(*model);
  const Tensor x = torch::randn(shape, torch::kDouble);
  const auto holder = plain([&](const Tensor& input) { return norm(layer(input)); });
  holder->register_module("model", model);
  holder->eval();
  auto net = wrap(holder, x);
  EXPECT_EQ(fold_batch_norm(net).size(), count) << layer;
  EXPECT_TRUE(close(net(x), norm(layer(x)))) << layer;
}

TEST(FoldBatchNorm, TakesEachKindOfLayerWhoseChannelsItNormalises) {
  expect_folded(nn::Linear(3, 4), nn::BatchNorm1d(4), {5, 3});
  expect_folded(nn::Linear(nn::LinearOptions(3, 4).bias(false)), nn::BatchNorm1d(4), {5, 3});
  expect_folded(nn::Conv1d(nn::Conv1dOptions(4, 4, 3).groups(2)),
                nn::BatchNorm1d(nn::BatchNormOptions(4).affine(false)), {2, 4, 6});
  expect_folded(nn::ConvTranspose2d(4, 4, 2), nn::BatchNorm2d(4), {2, 4, 3, 3});
  expect_folded(nn::Linear(nn::LinearOptions(4, 4).bias(false)), nn::BatchNorm1d(4), {2, 4, 4}, 0);
  expect_folded(nn::Linear(3, 4),
                nn::BatchNorm1d(nn::BatchNormOptions(4).track_running_stats(false)), {5, 3}, 0);
}

struct Folding : testing::Test {
  Folding() {
    model->body = [this](const Tensor& input) { return norm(a(input)).relu(); };
    randomize_norms(*model);
  }

  std::shared_ptr<Net> model = plain();
  nn::Linear a = model->linear("a");
  nn::Linear b = model->linear("b");
  nn::BatchNorm1d norm = model->register_module("norm", nn::BatchNorm1d(4));
  Tensor x = torch::randn({3, 4}, torch::kDouble);
};

TEST_F(Folding, LeavesASharedNormAndALayerWithASecondReaderAlone) {
  for (const Function& body :
       std::vector<Function>{[&](const Tensor& input) { return norm(a(input)) + norm(b(input)); },
                             [&](const Tensor& input) { return norm(a(input)) + a(input.neg()); },
                             [&](const Tensor& input) {
                               const Tensor h = a(input);
                               return norm(h) + h;
                             }}) {
    model->body = body;
    auto net = wrap(model, x);
    EXPECT_THAT(fold_batch_norm(net), IsEmpty());
    EXPECT_TRUE(same(net(x), body(x)));
  }
}

TEST_F(Folding, MovesTheNormsPostHookToTheLayerAndKeepsMasks) {
  auto net = wrap(model, x);
  net.hooks().append("norm", "bend", bend);
  install(net, Point::module_pre("a"), bend);
  install(net, Point::weight("a.weight"), [](const Tensor& w) { return w.tril(); });
  const Tensor before = net(x);
  EXPECT_EQ(fold_batch_norm(net).size(), 1);
  EXPECT_TRUE(close(net(x), before));
  EXPECT_NE(net.hooks().get("a", "bend"), nullptr);
}

TEST_F(Folding, IsRefusedWholeByAHookBetweenTheTwo) {
  for (const Point& point :
       {Point::module_post("a"), Point::module_pre("norm"), Point::module_backward("norm"),
        Point::weight("norm.weight"), Point::operator_post("Net/Linear[a]/addmm_0"),
        Point::operator_pre("Net/Linear[a]/addmm_0", 2),
        Point::operator_pre("Net/BatchNorm1d[norm]/batch_norm_0")}) {
    auto net = wrap(model, x);
    net.register_insertion_command({point, bend, 0, "stubborn"});
    net.commit();
    EXPECT_THAT([&] { fold_batch_norm(net); }, fails_with("\"stubborn\"", "would vanish")) << point;
    EXPECT_EQ(net.hooks().list().size(), 1);
  }
}

TEST_F(Folding, RefusesAPathThatPartsTheTwo) {
  bool second_reader = false;
  model->body = [&](const Tensor& input) {
    const Tensor h = a(input);
    const Tensor y = norm(h).relu_();
    return second_reader ? y + h : y;
  };
  auto net = wrap(model, x);
  fold_batch_norm(net);
  second_reader = true;
  EXPECT_THAT([&] { net(x); }, fails_with("batch_norm_0 was folded"));
  EXPECT_THAT([&] { net.record(x); }, fails_with("batch_norm_0 was folded"));
}

TEST_F(Folding, GivesTheGradientsOfAFrozenNorm) {
  auto net = wrap(model, x);
  fold_batch_norm(net);
  const auto gradient = [&](const Tensor& y) {
    return torch::autograd::grad({y.square().sum()}, {a->weight})[0];
  };
  const Tensor expected = gradient(model->forward(x));
  net->train();
  EXPECT_TRUE(close(gradient(net(x)), expected));
}

}  // namespace
}  // namespace netfold::test
