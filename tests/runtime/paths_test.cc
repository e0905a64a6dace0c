#include "runtime/test_models.h"

namespace netfold::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

struct Recurrence : testing::Test {
  Recurrence() {
    model->body = [this](const Tensor& x) { return run(x, std::identity()); };
  }

  Tensor run(const Tensor& x, const Function& before_stack) {
    Tensor h = torch::zeros({x.size(1), 4});
    std::vector<Tensor> steps;
    for (int64_t t = 0; t < x.size(0); ++t) {
      h = (a(x[t]) + b(h)).tanh();
      steps.push_back(before_stack(h));
    }
    return torch::stack(steps);
  }

  static Tensor sequence(int64_t steps) { return torch::randn({steps, 2, 4}); }

  std::shared_ptr<Net> model = plain();
  torch::nn::Linear a = model->linear("a");
  torch::nn::Linear b = model->linear("b");
};

TEST_F(Recurrence, TheGraphDoesNotGrowWithTheSteps) {
  const Graph graph = wrap(model, sequence(300)).graph();
  EXPECT_EQ(addresses(wrap(model, sequence(3)).graph()), addresses(graph));
  // Input, zeros, select, two of t and addmm, add, tanh, stack and output.
  EXPECT_EQ(graph.size(), 11);
  EXPECT_EQ(graph.at("Net/tanh_0").calls, 300);
  EXPECT_EQ(wrap(model, sequence(3), {.fold_loops = false}).graph().size(), 4 + 3 * 7);
}

TEST_F(Recurrence, HooksFireOnEveryStepOfAnyLength) {
  for (const int recorded : {2, 5}) {
    auto net = wrap(model, sequence(recorded));
    const auto counters = {count_calls(net, Point::operator_post("Net/tanh_0")),
                           count_calls(net, Point::operator_pre("Net/add_0", 1)),
                           count_calls(net, Point::module_pre("b"))};
    for (const int steps : {9, 1, 2, 5}) {
      net(sequence(steps));
      for (const auto& calls : counters) {
        EXPECT_EQ(calls->exchange(0), steps) << "recorded at " << recorded;
      }
    }
    EXPECT_THAT(net.unseen(), IsEmpty());
  }
}

TEST_F(Recurrence, OnePortCoversEveryInputOfTheStack) {
  auto net = wrap(model, sequence(5));
  ASSERT_THAT(net.insertion_points({"Net/stack_0", PointKind::kOperatorPre}),
              ElementsAre(Point::operator_pre("Net/stack_0")));
  install(net, Point::operator_pre("Net/stack_0"), bend);
  expect_like(net, [this](const Tensor& x) { return run(x, bend); }, sequence(9));
}

TEST_F(Recurrence, ALoopRecordedForOnePassStillRunsItsHooks) {
  auto net = wrap(model, sequence(1));
  const auto layer = count_calls(net, Point::operator_post("Net/Linear[b]/addmm_0"));
  const auto tanh = count_calls(net, Point::operator_post("Net/tanh_0"));
  net(sequence(4));
  EXPECT_EQ(*layer, 4);
  EXPECT_EQ(*tanh, 4);
}

TEST(SharedLayer, OnIndependentInputsHasANodeForEachCall) {
  const auto model = plain();
  auto a = model->linear("a");
  model->body = [&](const Tensor& x) {
    const Tensor left = a(x.sin());
    return left - a(x.cos());
  };
  auto net = wrap(model, torch::randn({3, 4}));
  install(net, Point::operator_post("Net/Linear[a]/addmm_1"), bend);
  expect_like(net, [&](const Tensor& x) {
    const Tensor left = a(x.sin());
    return left - bend(a(x.cos()));
  });
}

/// An extra ReLU on one branch, before a ReLU of the same scope that has another producer.
struct ExtraRelu : testing::Test {
  ExtraRelu() {
    model->body = [this](const Tensor& x) { return run(x, std::identity()); };
  }

  Tensor run(const Tensor& x, const Function& hook) {
    Tensor side = a(x);
    const Tensor main = b(x);
    side = extra ? side.relu() : side;
    return hook(main.relu()) + side;
  }

  void expect_right_on_both_paths(const Wrapped& net) {
    for (const bool path : {false, true}) {
      extra = path;
      expect_like(net, [this](const Tensor& x) { return run(x, bend); });
    }
  }

  std::shared_ptr<Net> model = plain();
  torch::nn::Linear a = model->linear("a");
  torch::nn::Linear b = model->linear("b");
  Tensor example = torch::randn({3, 4});
  bool extra = false;
};

TEST_F(ExtraRelu, RunsBareAndIsListedUntilItIsRecorded) {
  auto net = wrap(model, example);
  const size_t nodes = net.graph().size();
  install(net, Point::operator_post("Net/relu_0"), bend);
  expect_right_on_both_paths(net);
  EXPECT_THAT(net.unseen(), ElementsAre("Net/relu"));
  EXPECT_EQ(net.graph().size(), nodes);
  EXPECT_FALSE(net.dry_run(example));
  EXPECT_THAT(net.explain(example), HasSubstr("Net/relu\tnew"));

  net.record(example);
  EXPECT_EQ(net.graph().size(), nodes + 1);
  EXPECT_TRUE(net.dry_run(example));
  EXPECT_THAT(net.explain(example), HasSubstr("Net/relu_0\trecorded step\thooked"));
  expect_right_on_both_paths(net);
  EXPECT_THAT(net.unseen(), IsEmpty());
}

TEST_F(ExtraRelu, MayBeMissingFromAnUnrecordedPath) {
  extra = true;
  auto net = wrap(model, example);
  install(net, Point::operator_post("Net/relu_1"), bend);
  expect_right_on_both_paths(net);
  EXPECT_THAT(net.unseen(), IsEmpty());
}

TEST(UnrecordedPaths, ACallThatMayBeAHookedNodeIsAnErrorUntilRecorded) {
  bool detour = false;
  const auto model = plain();
  auto a = model->linear("a");
  auto b = model->linear("b");
  const auto run = [&](const Tensor& x, const Function& hook) {
    const Tensor h = a(x);
    return b(hook((detour ? h.exp() : h).relu()));
  };
  model->body = [&](const Tensor& x) { return run(x, std::identity()); };
  const Tensor x = torch::randn({3, 4});
  auto net = wrap(model, x);
  install(net, Point::operator_post("Net/relu_0"), bend);
  detour = true;
  EXPECT_THAT([&] { net(x); }, fails_with<UnrecordedPath>("Net/relu", "net.record"));
  net.record(x);
  expect_like(net, [&](const Tensor& input) { return run(input, bend); });
}

TEST(UnrecordedPaths, MoreExamplesMergeTheirBranches) {
  const auto model =
      plain([](const Tensor& x) { return (x.size(0) > 1 ? x.sin() : x.cos()).exp(); });
  const auto net = wrap(model, torch::ones({2}), {.more_examples = {torch::ones({1})}});
  EXPECT_THAT(net.graph().at("Net/exp_0").inputs, ElementsAre("Net/sin_0", "Net/cos_0"));
  EXPECT_EQ(net.graph().size(), 5);
}

TEST(UnrecordedPaths, EveryLayerKeepsItsHooksUnderStochasticDepthAndPadding) {
  constexpr int kBlocks = 3;
  const auto model = plain();
  std::vector<torch::nn::Linear> layers;
  for (int i = 0; i < kBlocks; ++i) {
    layers.push_back(model->linear("l" + std::to_string(i)));
  }
  Tensor padding;
  unsigned dropped = 0;
  model->body = [&](Tensor x) {
    for (int i = 0; i < kBlocks; ++i) {
      Tensor y = layers[i](padding.defined() ? x.masked_fill(padding, 0) : x).relu();
      y = torch::dropout(y, 0.1, model->is_training());
      if (model->is_training() && (dropped >> i & 1U) != 0) {
        y = y * torch::empty({y.size(0), 1}).bernoulli_(0.8).div_(0.8);
      }
      x = x + y;
    }
    return x;
  };
  model->eval();
  const Tensor x = torch::randn({3, 4});
  auto net = wrap(model, x);
  std::vector<std::pair<Point, std::shared_ptr<std::atomic<int>>>> counters;
  for (const Metatype type : {Metatype::kLinear, Metatype::kActivation, Metatype::kAdd}) {
    for (const Point& point : net.insertion_points({.metatype = type})) {
      counters.emplace_back(point, count_calls(net, point));
    }
  }
  ASSERT_EQ(counters.size(), kBlocks * (4 + 2 + 3));
  net->train();
  for (const Tensor& mask : {Tensor(), x > 1}) {
    for (dropped = 0; dropped < 1U << kBlocks; ++dropped) {
      padding = mask;
      net(x);
      for (const auto& [point, calls] : counters) {
        EXPECT_EQ(calls->exchange(0), 1) << point << ", blocks " << dropped;
      }
    }
  }
}

TEST(Modes, TrainingAndEvaluationShareTheirNodes) {
  const auto model = plain();
  auto a = model->linear("a");
  model->body = [&](const Tensor& x) {
    return (model->is_training() ? a(x) * torch::rand({4}) : a(x)).relu();
  };
  const Graph graph = wrap(model, torch::randn({3, 4})).graph();
  EXPECT_EQ(graph.find("Net/relu_1"), nullptr);
  EXPECT_TRUE(graph.at("Net/relu_0").runs_in_eval && graph.at("Net/relu_0").runs_in_training);
  EXPECT_FALSE(graph.at("Net/mul_0").runs_in_eval);
}

TEST(Modes, TheFirstTrainingForwardRecordsWhatWrapCouldNot) {
  const auto model = plain();
  torch::nn::BatchNorm1d norm = model->register_module("norm", torch::nn::BatchNorm1d(4));
  model->body = [&](const Tensor& x) {
    const Tensor y = norm(x).relu();
    return model->is_training() ? y.exp() : y;
  };
  auto net = wrap(model, torch::randn({1, 4}));
  EXPECT_EQ(net.graph().find("Net/exp_0"), nullptr);
  install(net, Point::operator_post("Net/relu_0"), bend);
  expect_like(net, [&](const Tensor& x) { return bend(norm(x).relu()).exp(); });
  EXPECT_TRUE(net.graph().at("Net/exp_0").runs_in_training);
  EXPECT_EQ(norm->num_batches_tracked.item<int64_t>(), 2);
}

TEST(Shapes, SplitNodesOnlyUnderAComparator) {
  const auto model = plain([](const Tensor& x) { return x.relu(); });
  const Tensor narrow = torch::ones({2, 3});
  const Tensor wide = torch::ones({2, 5});
  EXPECT_EQ(wrap(model, narrow, {.more_examples = {wide}}).graph().size(), 3);
  auto net =
      wrap(model, narrow, {.more_examples = {wide}, .comparators = {compare_shapes("*relu*")}});
  EXPECT_EQ(net.graph().size(), 4);
  const auto calls = count_calls(net, Point::operator_post("Net/relu_1"));
  net(narrow);
  EXPECT_EQ(*calls, 0);
  net(torch::ones({7, 5}));
  EXPECT_EQ(*calls, 1);
}

TEST(Rebuild, FollowsChangedCodeAndKeepsHooksOrChangesNothing) {
  const auto model = plain([](const Tensor& x) { return x.relu().exp(); });
  int recordings = 0;
  auto net = wrap(model, torch::ones({2}), {.on_recorded = [&](const Graph&) { ++recordings; }});
  install(net, Point::operator_post("Net/relu_0"), bend);
  model->body = [](const Tensor& x) { return x.sin().relu(); };
  net.rebuild_graph();
  const auto rebuilt = ElementsAre("Net/input_0", "Net/sin_0", "Net/relu_0", "Net/output_0");
  EXPECT_THAT(addresses(net.graph()), rebuilt);
  expect_like(net, [](const Tensor& x) { return bend(x.sin().relu()); });

  model->body = [](const Tensor& x) { return x.cos(); };
  EXPECT_THAT([&] { net.rebuild_graph(); }, fails_with("rebuild_graph", "Net/relu_0"));
  EXPECT_THAT(addresses(net.graph()), rebuilt);
  EXPECT_EQ(recordings, 2);
}

}  // namespace
}  // namespace netfold::test
