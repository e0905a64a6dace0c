#include <ATen/CPUGeneratorImpl.h>

#include "runtime/test_models.h"

namespace netfold::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

/// A model whose forward changes everything that a forward can.
struct Restless : testing::Test {
  Restless() {
    model->body = [this](const Tensor& x) {
      counter.add_(1);
      a->weight.variable_data().clamp_(-0.1, 0.1);
      const Tensor y = torch::dropout(norm(x.mul_(2)), 0.5, /*train=*/true);
      return a(y);
    };
    a->eval();
  }

  std::vector<Tensor> state() const {
    std::vector<Tensor> tensors = model->parameters();
    std::ranges::copy(model->buffers(), std::back_inserter(tensors));
    tensors.push_back(example);
    tensors.push_back(at::detail::getDefaultCPUGenerator().get_state());
    std::ranges::transform(tensors, tensors.begin(), [](const Tensor& t) { return t.clone(); });
    return tensors;
  }

  void expect_untouched_by(const std::function<void()>& action) const {
    const std::vector<Tensor> before = state();
    action();
    const std::vector<Tensor> after = state();
    for (size_t i = 0; i < before.size(); ++i) {
      EXPECT_TRUE(after[i].equal(before[i])) << "tensor " << i;
    }
    EXPECT_TRUE(model->is_training() && norm->is_training() && !a->is_training());
  }

  std::shared_ptr<Net> model = plain();
  torch::nn::Linear a = model->linear("a");
  torch::nn::BatchNorm1d norm = model->register_module("norm", torch::nn::BatchNorm1d(4));
  Tensor counter = model->register_buffer("counter", torch::zeros({}));
  Tensor example = torch::randn({3, 4});
};

TEST_F(Restless, RecordingLeavesItAsItWas) {
  expect_untouched_by([&] {
    auto net = wrap(model, example);
    net.record(example);
    net.dummy_forward();
    net.explain(example);
    net.rebuild_graph();
  });
}

TEST_F(Restless, AForwardThatThrowsLeavesItAsItWas) {
  model->body = [body = model->body](const Tensor& x) -> Tensor {
    body(x);
    throw std::runtime_error("no targets");
  };
  expect_untouched_by(
      [&] { EXPECT_THAT([&] { wrap(model, example); }, fails_with("[wrap]", "no targets")); });
}

TEST_F(Restless, BadInputIsNamedAndLeavesItAsItWas) {
  const auto expect_error = [&](const Example& given, const WrapOptions& options,
                                const char* text) {
    expect_untouched_by(
        [&] { EXPECT_THAT([&] { wrap(model, given, options); }, fails_with("[wrap]", text)); });
  };
  expect_error(torch::ones({3, 5}), {}, "[3, 5]");
  expect_error({example, example}, {}, "2 arguments");
  expect_error({c10::IValue("text")}, {}, "argument 0");
  expect_error(example, {.ignored_scopes = {"nrom"}},
               "ignored_scopes entry \"nrom\" matches nothing. Nearest: norm");
  expect_error(example, {.target_scopes = {"{re}Conv"}}, "target_scopes entry");
  expect_error(example, {.iteration_scopes = {"Cell"}}, "Cell");
  expect_error(example, {.iteration_scopes = {"Linear"}}, "ModuleScope");
  expect_error(example, {.comparators = {compare_shapes("b")}}, "matches nothing");
}

TEST(Wrap, RefusesAnEmptyModel) {
  EXPECT_THAT([] { wrap(torch::nn::Linear(nullptr), torch::ones({1})); }, fails_with("null"));
}

TEST(Wrap, SharesTheModelsWeightsAndLeavesItsOwnForwardBare) {
  const auto model = two_layers();
  const Tensor x = torch::randn({3, 4});
  const Tensor bare = model->forward(x);
  auto net = wrap(model, x);
  expect_like(net, model->body);
  install(net, Point::module_post(""), bend);
  EXPECT_TRUE(same(model->forward(x), bare));
  EXPECT_TRUE(net->named_parameters()["a.weight"].is_same(weight(model, "a.weight")));
  EXPECT_EQ(net.module(), model);
  EXPECT_EQ(net.module("b"), model->children()[1]);
  EXPECT_EQ(net.module("Net/Linear[b]"), model->children()[1]);
  EXPECT_THAT([&] { net.module("bb"); }, fails_with("Nearest: b"));
}

TEST(Wrap, TakesASequential) {
  torch::nn::Sequential model(torch::nn::Linear(4, 2), torch::nn::Tanh());
  const Tensor x = torch::randn({3, 4});
  auto net = wrap(model, x);
  install(net, Point::module_post("0"), bend);
  EXPECT_TRUE(same(net(x), bend(model[0]->as<torch::nn::Linear>()->forward(x)).tanh()));
}

TEST(Wrap, ScopesNarrowTheInsertionPoints) {
  const auto net = wrap(two_layers(), torch::randn({3, 4}),
                        {.ignored_scopes = {"b"}, .target_scopes = {"*Linear*"}});
  EXPECT_THAT(net.insertion_points({.kind = PointKind::kWeight}),
              ElementsAre(Point::weight("a.weight"), Point::weight("a.bias")));
  EXPECT_THAT(
      net.insertion_points({.kind = PointKind::kOperatorPost, .metatype = Metatype::kProduct}),
      ElementsAre(Point::operator_post("Net/Linear[a]/addmm_0")));
  EXPECT_THAT(net.insertion_points({"b"}), IsEmpty());
  EXPECT_THAT([&] { net.insertion_points({"c"}); }, fails_with("\"c\" matches nothing"));
}

struct Mixed : torch::nn::Module {
  std::tuple<Tensor, std::vector<Tensor>> forward(const std::vector<Tensor>& items,
                                                  const std::optional<Tensor>& offset,
                                                  double scale = 2) {
    const Tensor sum = items[0] + items[1];
    return {offset ? sum - *offset : sum, {sum * scale}};
  }
};

TEST(Inputs, MayBeListsOptionalsAndNumbers) {
  const std::vector<Tensor> items = {torch::ones({2}), torch::ones({2}, torch::kLong)};
  auto net = wrap(std::make_shared<Mixed>(), {items, c10::IValue()});
  const std::vector<InputInfo> infos = net.input_infos();
  ASSERT_EQ(infos.size(), 2);
  EXPECT_THAT(infos[1].shape, ElementsAre(2));
  EXPECT_EQ(infos[1].dtype, torch::kLong);
  install(net, Point::operator_post("Mixed/input_0"), bend);
  const auto [sum, scaled] = net(items, std::nullopt, 3);
  EXPECT_TRUE(same(sum, bend(items[0]) + items[1]));
  EXPECT_TRUE(same(scaled.at(0), sum * 3));
}

struct Batch {
  Tensor features;
};

void wrap_inputs(Batch& batch, const TensorMap& map) { batch.features = map(batch.features); }

struct TakesBatch : torch::nn::Module {
  Batch forward(const Batch& batch) { return {batch.features.relu()}; }
};

TEST(Inputs, OfAUsersTypeAreFoundByWrapInputs) {
  const auto model = std::make_shared<TakesBatch>();
  const Tensor x = torch::randn({4});
  EXPECT_THAT([&] { wrap(model, x); }, fails_with("forward_fn"));
  auto net = wrap(model, x, {.forward_fn = [&](const Example& example) {
                    return model->forward({example.args[0].toTensor()}).features;
                  }});
  install(net, Point::module_pre(""), bend);
  install(net, Point::module_post(""), bend);
  EXPECT_TRUE(same(net(Batch{x}).features, bend(bend(x).relu())));
}

TEST(Inputs, ForwardFnDrivesAModelThatOneCallWillNot) {
  const auto model = two_layers();
  const auto twice = [&](const Tensor& x) { return model->forward(model->forward(x).exp()); };
  const Tensor x = torch::randn({3, 4});
  auto net = wrap(model, x, {.forward_fn = [&](const Example& example) {
                    return twice(example.args[0].toTensor());
                  }});
  install(net, Point::operator_post("Net/exp_0"), bend);
  EXPECT_TRUE(same(net.call(twice, x), model->forward(bend(model->forward(x).exp()))));
}

TEST(Inputs, ASubmoduleCalledThroughTheNetworkRunsItsHooks) {
  const Tensor x = torch::randn({3, 4});
  auto net = wrap(two_layers(), x);
  install(net, Point::operator_post("Net/Linear[b]/addmm_0"), bend);
  const Function layer = [&](const Tensor& input) {
    return net.module("b")->as<torch::nn::Linear>()->forward(input);
  };
  EXPECT_TRUE(same(net.call(ForwardOptions{.partial = true}, layer, x), bend(layer(x))));
}

TEST(Inputs, AreMadeFromInfosWithoutTheProcesssGenerator) {
  const Tensor generator = at::detail::getDefaultCPUGenerator().get_state();
  const Example example = make_example({{{2, 3}},
                                        {{2}, torch::kLong, Filler::kZeros, "ids"},
                                        {{50}, torch::kFloat, Filler::kRandom}});
  ASSERT_EQ(example.args.size(), 2);
  EXPECT_TRUE(same(example.args[0].toTensor(), torch::ones({2, 3})));
  EXPECT_TRUE(same(example.kwargs.at("ids").toTensor(), torch::zeros({2}, torch::kLong)));
  EXPECT_GT(example.args[1].toTensor().std().item<float>(), 0);
  EXPECT_TRUE(generator.equal(at::detail::getDefaultCPUGenerator().get_state()));
  EXPECT_THROW(make_example({{{2, -1}}}), Error);
}

}  // namespace
}  // namespace netfold::test
