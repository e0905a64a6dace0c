#include <netfold/runtime/suspend_tracing.h>
#include <netfold/runtime/tracing_context.h>

#include "models/resnet.h"
#include "runtime/test_models.h"

namespace netfold::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::IsSupersetOf;

Graph trace(const std::shared_ptr<Net>& model, std::vector<std::string> marked = {}) {
  const Tensor x = torch::randn({3, 4});
  const TracingContext context({.iteration_scopes = std::move(marked)});
  {
    const auto entry = context.enter();
    model->forward(x);
  }
  return context.graph();
}

Function repeat(const int& passes, Function step) {
  return [&passes, step = std::move(step)](Tensor x) {
    for (int pass = 0; pass < passes; ++pass) {
      x = step(x);
    }
    return x;
  };
}

Function call(const std::shared_ptr<Net>& module) {
  return [module](const Tensor& x) { return module->forward(x); };
}

std::shared_ptr<Net> tanh_plus_sigmoid() {
  return scoped("Inner", [](const Tensor& x) { return x.tanh() + x.sigmoid(); });
}

constexpr int kPasses = 5;

TEST(MarkedLoops, FoldAModuleThatIsFedItsOwnOutput) {
  const auto root = scoped("Net");
  root->body = repeat(kPasses, call(root->register_module("inner", tanh_plus_sigmoid())));
  const Graph graph = trace(root, {"Inner"});
  EXPECT_EQ(graph.size(), 3);
  const Node& tanh = graph.at("Net/Inner[inner]/tanh_0");
  EXPECT_EQ(tanh.calls, kPasses);
  ASSERT_THAT(tanh.inputs, ElementsAre("Net/Inner[inner]/add_0"));
  EXPECT_TRUE(tanh.edges[0].carried);
  EXPECT_EQ(trace(root).size(), 15);
}

TEST(MarkedLoops, KeepRepeatedOperatorsOfOnePassApart) {
  const auto root = scoped("Net");
  const auto inner = root->register_module("inner", scoped("Inner", [](const Tensor& x) {
                                             const Tensor s = x.sigmoid();
                                             const Tensor t = x.tanh();
                                             return x.sigmoid() * t + x.tanh() * s;
                                           }));
  root->body = repeat(kPasses, [inner](const Tensor& x) { return inner->forward(x.relu()); });
  EXPECT_EQ(trace(root, {"Inner"}).size(), 12);
  EXPECT_EQ(trace(root).size(), 40);
}

TEST(MarkedLoops, NestWithSharedModulesAndDroppedResults) {
  int outer_passes = 0;
  int inner_passes = 0;
  const auto root = scoped("Net");
  const auto outer_step = root->register_module("step", scoped("OuterStep"));
  const auto middle = outer_step->register_module("middle", scoped("Middle"));
  root->register_module("middle", middle);
  const auto inner_step = middle->register_module("step", scoped("InnerStep"));
  const auto inner = inner_step->register_module("inner", tanh_plus_sigmoid());
  middle->register_module("inner", inner);
  inner_step->body = [inner](const Tensor& x) { return inner->forward(x.relu()); };
  middle->body = repeat(inner_passes, [inner_step](const Tensor& x) {
    inner_step->forward(x);
    return x;
  });
  outer_step->body = [middle](const Tensor& x) { return middle->forward(x.relu()); };
  root->body = repeat(outer_passes, call(outer_step));
  for (outer_passes = 1; outer_passes <= kPasses; ++outer_passes) {
    for (inner_passes = 1; inner_passes <= kPasses; ++inner_passes) {
      EXPECT_EQ(trace(root, {"OuterStep", "InnerStep"}).size(), 5)
          << outer_passes << " by " << inner_passes;
    }
  }
}

TEST(MarkedLoops, AGuardInTheBodyGivesEveryPassTheHook) {
  int passes = 1;
  const auto model = plain(repeat(passes, [](const Tensor& x) {
    const IterationScope pass;
    return x.tanh().exp();
  }));
  auto net = wrap(model, torch::randn({3, 4}));
  install(net, Point::operator_post("Net/tanh_0"), bend);
  for (passes = 1; passes < 5; ++passes) {
    expect_like(net, repeat(passes, [](const Tensor& x) { return bend(x.tanh()).exp(); }));
  }
}

struct ConvolutionList : testing::Test {
  ConvolutionList() { root->register_module("ml", torch::nn::ModuleList(first, second)); }
  torch::nn::Conv2d first{1, 1, 1};
  torch::nn::Conv2d second{1, 1, 1};
  std::shared_ptr<Net> root = scoped("Net");
  Tensor x = torch::randn({1, 1, 2, 2});
  TracingContext context;
};

TEST_F(ConvolutionList, CountsRestartOnlyWhenTheContextIsLeft) {
  root->body = [this](const Tensor& input) { return second(first(input).relu()).relu(); };
  for (int entries = 0; entries < 2; ++entries) {
    const Tensor fresh = torch::randn_like(x);
    {
      const auto entry = context.enter();
      root->forward(fresh);
    }
    EXPECT_EQ(context.graph().size(), 4);
  }
  {
    const auto entry = context.enter();
    root->forward(root->forward(x));
  }
  EXPECT_EQ(context.graph().size(), 8);
}

TEST_F(ConvolutionList, ContainersAppearInScopes) {
  root->body = [this](const Tensor& input) { return first(input), second(input); };
  {
    const auto entry = context.enter();
    root->forward(x);
  }
  EXPECT_THAT(addresses(context.graph()), ElementsAre("Net/ModuleList[ml]/Conv2d[0]/conv2d_0",
                                                      "Net/ModuleList[ml]/Conv2d[1]/conv2d_0"));
  EXPECT_EQ(context.graph().edge_count(), 0);
}

TEST(Scopes, AreInferredFromTheWeightsOfAnUnmodifiedModel) {
  const auto net = wrap(examples::ResNet18(), torch::randn({1, 3, 32, 32}));
  const std::string block = "ResNet18/Sequential[layer2]/BasicBlock[0]/";
  EXPECT_THAT(
      addresses(net.graph()),
      IsSupersetOf(std::vector<std::string>{
          "ResNet18/Conv2d[conv1]/conv2d_0", "ResNet18/BatchNorm2d[bn1]/batch_norm_0",
          "ResNet18/relu_0", "ResNet18/max_pool2d_0", block + "relu_0",
          block + "Sequential[downsample]/Conv2d[0]/conv2d_0", "ResNet18/Linear[fc]/addmm_0"}));
}

TEST(Scopes, AnUnregisteredModuleAppearsAsItsClass) {
  const auto root = scoped("Net", call(scoped("Loose", [](const Tensor& x) { return x.relu(); })));
  EXPECT_THAT(addresses(trace(root)), ElementsAre("Net/Loose/relu_0"));
}

TEST(Edges, CarryPortOutputShapeAndType) {
  const Graph graph = trace(scoped("Net", [](const Tensor& x) {
    const Tensor half = x.chunk(2, 1)[1];
    return (half * half).add_(1);
  }));
  EXPECT_THAT(addresses(graph), ElementsAre("Net/chunk_0", "Net/mul_0", "Net/add_0"));
  const auto& edges = graph.at("Net/mul_0").edges;
  ASSERT_EQ(edges.size(), 2);
  for (int port = 0; port < 2; ++port) {
    EXPECT_EQ(edges[port].port, port);
    EXPECT_EQ(edges[port].output, 1);
    EXPECT_THAT(edges[port].shape, ElementsAre(3, 2));
    EXPECT_EQ(edges[port].dtype, "float32");
  }
}

TEST(Edges, ReadersOfABaseDependOnAWriteThroughItsView) {
  const Graph graph = trace(scoped("Net", [](const Tensor& input) {
    const Tensor x = input.exp();
    x.select(-1, -1).mul_(2);
    return x.tanh();
  }));
  EXPECT_THAT(graph.at("Net/tanh_0").inputs, Contains("Net/mul_0"));
}

TEST(Context, TheSameTensorForManyStepsAddsNothingAndIsNotKept) {
  const auto model = two_layers();
  const Tensor x = torch::randn({3, 4});
  const auto net = wrap(model, x);
  const size_t nodes = net.graph().size();
  const TracingContext context;
  const torch::NoGradGuard no_grad;
  for (int step = 0; step < 10'000; ++step) {
    net(x);
    const auto entry = context.enter();
    x.relu().tanh();
  }
  EXPECT_EQ(net.graph().size(), nodes);
  EXPECT_EQ(context.graph().size(), 2);
  EXPECT_EQ(x.use_count(), 1);
  EXPECT_EQ(x.weak_use_count(), 1);
}

TEST(Context, DoesNotKeepStorageAlive) {
  const TracingContext context;
  const auto entry = context.enter();
  Tensor y = torch::ones({4}).relu();
  const auto storage = y.storage().getWeakStorageImpl();
  y.reset();
  EXPECT_TRUE(storage.expired());
}

TEST(Context, BackwardAddsNoNodesAndGivesThePlainGradient) {
  const Tensor x = torch::randn({4}).requires_grad_();
  const Tensor seed = torch::ones({4});
  const TracingContext context;
  {
    const auto entry = context.enter();
    x.sin().backward(seed);
    x.exp();
  }
  EXPECT_THAT(addresses(context.graph()), ElementsAre("sin_0", "exp_0"));
  EXPECT_TRUE(same(x.grad(), x.cos()));
}

TEST(Context, NestedOnesEachSeeEveryOperator) {
  const Tensor x = torch::randn({4});
  const TracingContext outer;
  const TracingContext inner;
  {
    const auto outer_entry = outer.enter();
    Tensor y = x.relu();
    {
      const auto inner_entry = inner.enter();
      y = y.tanh();
    }
    y.exp();
  }
  EXPECT_THAT(addresses(inner.graph()), ElementsAre("tanh_0"));
  EXPECT_THAT(addresses(outer.graph()), ElementsAre("relu_0", "tanh_0", "exp_0"));
  EXPECT_THAT(outer.graph().at("exp_0").inputs, ElementsAre("tanh_0"));
}

TEST(Context, SuspendingHidesOperatorsFromThoseAlreadyEntered) {
  const Tensor x = torch::randn({4});
  const TracingContext outer;
  const TracingContext later;
  EXPECT_FALSE(is_tracing());
  {
    const auto entry = outer.enter();
    {
      const SuspendTracing suspended;
      EXPECT_FALSE(is_tracing());
      x.relu();
      const auto later_entry = later.enter();
      x.tanh();
    }
    EXPECT_TRUE(is_tracing());
    x.exp();
  }
  EXPECT_FALSE(is_tracing());
  EXPECT_THAT(addresses(outer.graph()), ElementsAre("exp_0"));
  EXPECT_THAT(addresses(later.graph()), ElementsAre("tanh_0"));
}

TEST(Context, AnExceptionLeavesTheGraphAndTheThreadAsTheyWere) {
  const auto keys = c10::impl::tls_local_dispatch_key_set();
  const TracingContext context;
  const auto fail = [&] {
    const auto entry = context.enter();
    torch::ones({2, 3}).mm(torch::ones({2, 3}));
  };
  EXPECT_THROW(fail(), c10::Error);
  EXPECT_THAT(context.graph().nodes(), IsEmpty());
  EXPECT_EQ(c10::impl::tls_local_dispatch_key_set().included_, keys.included_);
  EXPECT_EQ(c10::impl::tls_local_dispatch_key_set().excluded_, keys.excluded_);
}

}  // namespace
}  // namespace netfold::test
