#include <netfold/runtime/suspend_tracing.h>

#include "runtime/test_models.h"

namespace netfold::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

Tensor affine(const torch::nn::Linear& layer, const Tensor& x, const Tensor& weight) {
  return torch::addmm(layer->bias, x, weight.t());
}

struct Points : testing::Test {
  Points() {
    model->body = [this](const Tensor& x) { return b(a(x).relu()) - x; };
  }

  void expect_bent(const Point& point, const Function& by_hand,
                   const Tensor& x = torch::randn({3, 4})) {
    SCOPED_TRACE(point.str());
    auto net = wrap(model, x);
    install(net, point, bend);
    expect_like(net, by_hand, x);
    EXPECT_THAT(net.unseen(), IsEmpty());
  }

  std::shared_ptr<Net> model = plain();
  torch::nn::Linear a = model->linear("a");
  torch::nn::Linear b = model->linear("b");
};

TEST_F(Points, OnOperators) {
  expect_bent(Point::operator_pre("Net/relu_0"),
              [&](const Tensor& x) { return b(bend(a(x)).relu()) - x; });
  expect_bent(Point::operator_post("Net/relu_0"),
              [&](const Tensor& x) { return b(bend(a(x).relu())) - x; });
  expect_bent(Point::operator_pre("Net/sub_0", 1), [&](const Tensor& x) {
    const Tensor y = b(a(x).relu());
    return y - bend(x);
  });
  expect_bent(Point::operator_pre("Net/Linear[b]/addmm_0", 2), [&](const Tensor& x) {
    return torch::addmm(b->bias, a(x).relu(), bend(b->weight.t())) - x;
  });
}

TEST_F(Points, OnOneOfSeveralOutputsAndOneElementOfAList) {
  const auto swap = [](const Tensor& x, const Function& hook) {
    const auto halves = x.chunk(2, 1);
    return torch::cat({halves[0], hook(halves[1]), halves[0]}, 1);
  };
  model->body = [&](const Tensor& x) { return swap(x, std::identity()); };
  const auto by_hand = [&](const Tensor& x) { return swap(x, bend); };
  expect_bent(Point::operator_post("Net/chunk_0", 1), by_hand);
  expect_bent(Point::operator_pre("Net/cat_0", 1), by_hand);
}

TEST_F(Points, OnAWeightLeaveTheStoredOneAlone) {
  const Tensor stored = a->weight.clone();
  expect_bent(Point::weight("a.weight"),
              [&](const Tensor& x) { return b(affine(a, x, bend(a->weight)).relu()) - x; });
  EXPECT_TRUE(same(a->weight, stored));
}

TEST_F(Points, OnAWeightReachAnAliasOfIt) {
  model->body = [&](const Tensor& x) { return x.mm(a->weight.variable_data()); };
  auto net = wrap(model, torch::randn({3, 4}));
  install(net, Point::weight("a.weight"), bend);
  const Tensor x = torch::randn({3, 4});
  EXPECT_TRUE(same(net(x), x.mm(bend(a->weight))));
}

TEST_F(Points, OnAWeightedLayerInEitherSpelling) {
  for (const Tensor& input : {torch::randn({3, 4}), torch::randn({2, 3, 4})}) {
    expect_bent(
        Point::module_pre("b"), [&](const Tensor& x) { return b(bend(a(x).relu())) - x; }, input);
    expect_bent(
        Point::module_post("Net/Linear[a]"),
        [&](const Tensor& x) { return b(bend(a(x)).relu()) - x; }, input);
  }
}

TEST_F(Points, OnALayerThatIsCalledTwiceInARow) {
  model->body = [&](const Tensor& x) { return a(a(x)); };
  expect_bent(Point::module_post("a"), [&](const Tensor& x) { return bend(a(bend(a(x)))); });
  expect_bent(Point::module_pre("a"), [&](const Tensor& x) { return a(bend(a(bend(x)))); });
}

TEST_F(Points, OnTheRoot) {
  expect_bent(Point::module_pre(""), [&](const Tensor& x) { return model->forward(bend(x)); });
  expect_bent(Point::module_post("Net"), [&](const Tensor& x) { return bend(model->forward(x)); });
}

TEST_F(Points, OnTheGradientThatHasPassedThroughAModule) {
  expect_bent(Point::module_backward("b"), [&](const Tensor& x) {
    const Tensor h = a(x).relu();
    h.register_hook(bend);
    return b(h) - x;
  });
}

TEST_F(Points, OnAModuleThatOpensAScope) {
  const auto gate = model->register_module(
      "gate", scoped("Gate", [](const Tensor& x) { return x.sigmoid() * x; }));
  model->body = [&](const Tensor& x) {
    const Tensor h = a(x);
    return gate->forward(h).tanh() + h;
  };
  expect_bent(Point::module_pre("gate"), [&](const Tensor& x) {
    const Tensor h = a(x);
    return gate->forward(bend(h)).tanh() + h;
  });
  expect_bent(Point::module_post("gate"), [&](const Tensor& x) {
    const Tensor h = a(x);
    return bend(gate->forward(h)).tanh() + h;
  });
}

TEST_F(Points, OnAModuleThatIsHeldTwiceAreOneSet) {
  model->register_module("again", a);
  auto net = wrap(model, torch::randn({3, 4}));
  install(net, Point::module_post("again"), bend);
  EXPECT_EQ(net.hooks().list(Point::module_post("a")).size(), 1);
  expect_like(net, [&](const Tensor& x) { return b(bend(a(x)).relu()) - x; });
}

TEST_F(Points, OnAnyOtherModuleAreRefused) {
  torch::nn::ReLU act = model->register_module("act", torch::nn::ReLU());
  model->body = [&](const Tensor& x) { return act(a(x)); };
  auto net = wrap(model, torch::randn({3, 4}));
  EXPECT_THAT([&] { install(net, Point::module_post("act"), bend); },
              fails_with("act", "ModuleScope", "Net/relu_0"));
}

TEST_F(Points, RunByPriorityThenInOrderOfRegistration) {
  auto net = wrap(model, torch::randn({3, 4}));
  std::string order;
  const auto add = [&](char letter, int priority) {
    net.register_insertion_command({Point::operator_post("Net/relu_0"),
                                    [&order, letter](const Tensor&) { order += letter; },
                                    priority});
  };
  add('e', priority::kQuantization);
  add('b', priority::kPruning);
  add('a', priority::kDefault);
  add('c', priority::kPruning);
  net.dummy_forward();
  EXPECT_EQ(order, "");
  net.commit();
  add('d', priority::kPruning);
  net.commit();
  net.dummy_forward();
  EXPECT_EQ(order, "abcde");
}

TEST_F(Points, ShowInTheCompressedGraphOnly) {
  auto net = wrap(model, torch::randn({3, 4}));
  const size_t nodes = net.graph().size();
  net.register_insertion_command({Point::operator_post("Net/relu_0"), &bend, 0, "bend"});
  net.register_insertion_command({Point::weight("a.weight"), &bend, 0, "mask"});
  net.commit();
  net.record(torch::randn({3, 4}));
  EXPECT_EQ(net.graph().size(), nodes);
  const Graph graph = net.compressed_graph();
  EXPECT_EQ(graph.size(), nodes + 2);
  EXPECT_THAT(graph.at("Net/bend_0").inputs, ElementsAre("Net/relu_0"));
  EXPECT_THAT(graph.at("Net/Linear[b]/addmm_0").inputs, testing::Contains("Net/bend_0"));
  EXPECT_THAT(graph.at("Net/Linear[a]/t_0").inputs, ElementsAre("Net/Linear[a]/mask_0"));
}

TEST_F(Points, InPlaceAndOutOfPlaceSpellingsAgree) {
  const auto in_place = [&](const Tensor& x) {
    Tensor h = a(x);
    h.relu_();
    Tensor out = b(h);
    out += h;
    out.relu_();
    return out;
  };
  const auto out_of_place = [&](const Tensor& x) {
    const Tensor h = a(x).relu();
    return (b(h) + h).relu();
  };
  const Tensor x = torch::randn({3, 4});
  model->body = out_of_place;
  const std::vector<Point> points = wrap(model, x).insertion_points();
  ASSERT_GT(points.size(), 30);
  const auto hooked = [&](const Function& body, std::span<const Point> at, const Function& hook) {
    model->body = body;
    auto net = wrap(model, x);
    for (const Point& point : at) {
      install(net, point, hook);
    }
    return outcome(net, *model, x);
  };
  const auto expect_agreement = [&](std::span<const Point> at, const Function& hook) {
    const auto expected = hooked(out_of_place, at, hook);
    std::vector<Tensor> actual;
    ASSERT_NO_THROW(actual = hooked(in_place, at, hook)) << at[0];
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_TRUE(same(actual[i], expected[i])) << at[0] << " of " << at.size() << ", result " << i;
    }
  };
  // The backward of the one needs the hook's input, and that of the other its output.
  for (const Function& hook : {Function(bend), Function(&Tensor::tanh)}) {
    for (const Point& point : points) {
      expect_agreement({&point, 1}, hook);
    }
    expect_agreement(points, hook);
  }
}

TEST_F(Points, AHookedWriteThroughAViewReachesTheBase) {
  model->body = [&](const Tensor& x) {
    Tensor h = a(x);
    h.select(1, 0).mul_(2);
    return h;
  };
  expect_bent(Point::operator_post("Net/mul_0"), [&](const Tensor& x) {
    const Tensor h = a(x);
    return h.select_scatter(bend(h.select(1, 0) * 2), 1, 0);
  });
}

TEST_F(Points, AWriteThroughAReplacedViewIsNeverLost) {
  model->body = [&](const Tensor& x) {
    Tensor h = a(x);
    h.select(1, 0).fill_(7);
    return h.relu();
  };
  const Tensor x = torch::randn({3, 4});
  auto net = wrap(model, x);
  try {
    install(net, Point::operator_post("Net/select_0"), bend);
    EXPECT_TRUE(same(net(x), model->forward(x)));
  } catch (const Error& error) {
    EXPECT_THAT(error.what(), testing::HasSubstr("Net/select_0"));
  }
}

TEST_F(Points, TheNextForwardIsRightAfterAForwardAnOperatorOrAHookThrows) {
  bool forward_throws = false;
  bool hook_throws = false;
  const auto inner = model->register_module("inner", scoped("Inner", [&](const Tensor& x) {
                                              TORCH_CHECK(!forward_throws);
                                              return x.relu();
                                            }));
  model->body = [&](const Tensor& x) { return b(inner->forward(a(x))); };
  const Tensor x = torch::randn({3, 4});
  auto net = wrap(model, x);
  install(net, Point::operator_post("Net/Inner[inner]/relu_0"), [&](const Tensor& y) {
    TORCH_CHECK(!hook_throws);
    return bend(y);
  });
  const auto keys = c10::impl::tls_local_dispatch_key_set();
  for (int fault = 0; fault < 3; ++fault) {
    forward_throws = fault == 0;
    hook_throws = fault == 1;
    EXPECT_THROW(net(fault == 2 ? torch::ones({3, 5}) : x), c10::Error);
    forward_throws = hook_throws = false;
    EXPECT_FALSE(is_tracing());
    EXPECT_EQ(c10::impl::tls_local_dispatch_key_set().included_, keys.included_);
    EXPECT_EQ(c10::impl::tls_local_dispatch_key_set().excluded_, keys.excluded_);
    expect_like(net, [&](const Tensor& input) { return b(bend(a(input).relu())); });
  }
}

/// Multiplies by a parameter of its own.
struct Gain : Hook {
  Tensor forward(const Tensor& x) override {
    ++calls;
    return x * gain;
  }
  bool is_pure() const override { return true; }

  Tensor gain = register_parameter("gain", torch::full({}, 2.0));
  int calls = 0;
};

struct PureWeightHook : Points {
  PureWeightHook() {
    net.register_insertion_command({Point::weight("a.weight"), hook});
    net.commit();
  }

  Tensor by_hand(const Tensor& gain) { return b(affine(a, x, a->weight * gain).relu()) - x; }

  void expect_fresh() {
    const torch::NoGradGuard no_grad;
    EXPECT_TRUE(same(net(x), by_hand(hook->gain)));
  }

  Tensor x = torch::randn({16, 4});
  Wrapped net = wrap(model, x);
  std::shared_ptr<Gain> hook = std::make_shared<Gain>();
};

TEST_F(PureWeightHook, IsOwnedByTheNetworkAndNotTheModel) {
  EXPECT_EQ(model->parameters().size(), 4);
  EXPECT_THAT(
      net->named_parameters().keys(),
      ElementsAre("a.weight", "a.bias", "b.weight", "b.bias", testing::StartsWith("netfold.")));
  EXPECT_EQ(net.cost().parameters, 40);
  EXPECT_EQ(net.cost().compression_parameters, 1);
  net->eval();
  EXPECT_FALSE(hook->is_training() || model->is_training());
}

TEST_F(PureWeightHook, RunsOnceWhileNothingChanges) {
  expect_fresh();
  expect_fresh();
  EXPECT_EQ(hook->calls, 1);
}

TEST_F(PureWeightHook, TrainsAndFollowsTheOptimizer) {
  torch::optim::SGD optimizer(net->parameters(), 0.01);
  for (int step = 0; step < 3; ++step) {
    expect_fresh();
    optimizer.zero_grad();
    net(x).sum().backward();
    EXPECT_TRUE(same(hook->gain.grad(),
                     torch::autograd::grad({by_hand(hook->gain).sum()}, {hook->gain})[0]));
    optimizer.step();
  }
}

TEST_F(PureWeightHook, FollowsWritesThatBumpNoVersion) {
  expect_fresh();
  a->weight.variable_data().mul_(3);
  expect_fresh();
  hook->gain.variable_data().fill_(5);
  expect_fresh();
  a->weight.set_data(torch::randn({4, 4}));
  expect_fresh();
}

TEST_F(PureWeightHook, FollowsAChangeOfType) {
  expect_fresh();
  net->to(torch::kDouble);
  x = x.to(torch::kDouble);
  EXPECT_EQ(hook->gain.scalar_type(), torch::kDouble);
  expect_fresh();
}

TEST_F(PureWeightHook, AResultFromInferenceModeDoesNotSpoilTraining) {
  {
    const c10::InferenceMode inference;
    net(x);
  }
  expect_like(net, [&](const Tensor& input) {
    return b(affine(a, input, a->weight * hook->gain).relu()) - input;
  });
}

TEST_F(PureWeightHook, TwoNetworksOnOneModelKeepTheirOwnResults) {
  auto other = wrap(model, x);
  const auto other_hook = std::make_shared<Gain>();
  other_hook->gain.variable_data().fill_(-1);
  other.register_insertion_command({Point::weight("a.weight"), other_hook});
  other.commit();
  const torch::NoGradGuard no_grad;
  for (int round = 0; round < 3; ++round) {
    expect_fresh();
    EXPECT_TRUE(same(other(x), by_hand(other_hook->gain)));
    a->weight.variable_data().add_(1);
  }
}

}  // namespace
}  // namespace netfold::test
