#include <ATen/Parallel.h>
#include <netfold/runtime/suspend_tracing.h>
#include <netfold/runtime/tracing_context.h>
#include <torch/csrc/jit/frontend/resolver.h>

#include <future>
#include <latch>
#include <thread>

#include "runtime/test_models.h"

namespace netfold::test {
namespace {

constexpr int kThreads = 8;
constexpr int kRounds = 50;

void on_threads(const std::function<void(int)>& work) {
  std::latch start(kThreads);
  std::vector<std::jthread> threads;
  threads.reserve(kThreads);
  for (int index = 0; index < kThreads; ++index) {
    threads.emplace_back([&, index] {
      start.arrive_and_wait();
      EXPECT_NO_THROW(work(index));
    });
  }
}

Tensor on_worker(const std::function<Tensor()>& work) {
  const auto task = std::make_shared<std::packaged_task<Tensor()>>(work);
  std::future<Tensor> result = task->get_future();
  at::launch([task] { (*task)(); });
  return result.get();
}

struct Doubles : Hook {
  Tensor forward(const Tensor& x) override { return x * 2; }
  bool is_pure() const override { return true; }
};

struct Threads : testing::Test {
  Threads() {
    torch::set_num_threads(1);
    model->body = [this](const Tensor& input) { return b(a(input).relu()); };
  }

  Tensor bent(const Tensor& input) { return b(bend(a(input).relu())); }

  std::shared_ptr<Net> model = plain();
  torch::nn::Linear a = model->linear("a");
  torch::nn::Linear b = model->linear("b");
  Point relu = Point::operator_post("Net/relu_0");
  Tensor x = torch::randn({3, 4});
};

TEST_F(Threads, OneNetworkRunsOnMany) {
  auto net = wrap(model, x);
  net.register_insertion_command({Point::weight("b.weight"), std::make_shared<Doubles>()});
  install(net, relu, bend);
  on_threads([&](int index) {
    const torch::AutoGradMode grad(index % 2 == 0);
    const Tensor input = torch::full({index + 1, 4}, index - 3.5);
    const Tensor expected = torch::addmm(b->bias, bend(a(input).relu()), (b->weight * 2).t());
    for (int round = 0; round < kRounds; ++round) {
      ASSERT_TRUE(same(net(input), expected));
    }
  });
}

TEST_F(Threads, FirstTrainingForwardsRecordTheirModeOnce) {
  model->body = [this](const Tensor& input) {
    TORCH_CHECK(!model->is_training() || input.size(0) > 1);
    const Tensor y = b(a(input).relu());
    return model->is_training() ? y.exp() : y;
  };
  auto net = wrap(model, torch::ones({1, 4}));
  install(net, relu, bend);
  const size_t nodes = net.graph().size();
  on_threads([&](int) { EXPECT_TRUE(same(net(x), bent(x).exp())); });
  EXPECT_EQ(net.graph().size(), nodes + 1);
}

TEST_F(Threads, HooksChangeWhileForwardsRun) {
  auto net = wrap(model, x);
  const Tensor bare = model->forward(x);
  const Tensor hooked = bent(x);
  on_threads([&](int index) {
    for (int round = 0; round < kRounds; ++round) {
      if (index == 0) {
        net.register_insertion_command({relu, &bend, 0, "bend"});
        net.commit();
        net.hooks().replace(relu, "bend", make_hook(&bend));
        net.hooks().remove(relu, "bend");
      } else {
        const Tensor y = net(x);
        ASSERT_TRUE(y.equal(bare) || y.equal(hooked));
      }
    }
  });
}

TEST_F(Threads, SeveralEnterOneContext) {
  const TracingContext context;
  on_threads([&](int) {
    const auto entry = context.enter();
    x.relu().tanh();
  });
  EXPECT_THAT(addresses(context.graph()), testing::ElementsAre("relu_0", "tanh_0"));
}

TEST_F(Threads, TwoNetworksShareOne) {
  auto first = wrap(model, x);
  auto second = wrap(model, x);
  install(first, relu, bend);
  install(second, Point::module_pre("a"), bend);
  EXPECT_TRUE(same(first(second(first(x))), bent(model->forward(bend(bent(x))))));
}

TEST_F(Threads, ANetworkRunsInsideAnother) {
  auto inner = wrap(model, x);
  install(inner, relu, bend);
  const auto outer_model = plain([&](const Tensor& input) { return inner(input.relu()).tanh(); });
  outer_model->register_module("inner", inner.ptr());
  auto outer = wrap(outer_model, x);
  install(outer, Point::operator_post("Net/relu_0"), bend);
  install(outer, Point::module_post("inner.b"), bend);
  expect_like(outer, [&](const Tensor& input) { return bend(bent(bend(input.relu()))).tanh(); });
}

TEST_F(Threads, WorkHandedToLibTorchsPoolKeepsItsHooks) {
  model->body = [this](const Tensor& input) {
    const Tensor h = a(input);
    return b(on_worker([&] { return h.relu(); }));
  };
  auto net = wrap(model, x);
  install(net, relu, bend);
  on_threads([&](int) { EXPECT_TRUE(same(net(x), bent(x))); });
  on_worker([] {
    EXPECT_FALSE(is_tracing());
    return Tensor();
  });
}

TEST_F(Threads, WorkThatOutlivesItsForwardRunsBare) {
  bool leaves_work = false;
  std::latch finished(1);
  std::packaged_task<Tensor()> late([&] {
    finished.wait();
    return x.relu();
  });
  std::future<Tensor> result = late.get_future();
  model->body = [&](const Tensor& input) {
    if (leaves_work) {
      at::launch([task = std::make_shared<decltype(late)>(std::move(late))] { (*task)(); });
    }
    return input.relu();
  };
  {
    auto net = wrap(model, x);
    install(net, relu, bend);
    leaves_work = true;
    net(x);
  }
  finished.count_down();
  EXPECT_TRUE(same(result.get(), x.relu()));
}

/// Supplies the name that Python's front end calls torch.jit.fork.
struct ForkResolver : torch::jit::NativeResolver {
  torch::jit::SugaredValuePtr resolveValue(const std::string& name,
                                           torch::jit::GraphFunction& function,
                                           const torch::jit::SourceRange& where) override {
    return name == "fork" ? torch::jit::SpecialFormValue::create(c10::prim::fork)
                          : NativeResolver::resolveValue(name, function, where);
  }
};

TEST_F(Threads, AScriptedForkKeepsItsHooks) {
  const std::string source = R"(
def side(x):
    return torch.relu(x).sin()

def both(x):
    future = fork(side, x)
    y = torch.tanh(x).cos()
    return torch.wait(future) - y
)";
  const auto unit = std::make_shared<torch::jit::CompilationUnit>();
  unit->define(std::nullopt, source, std::make_shared<ForkResolver>(), nullptr);
  model->body = [&](const Tensor& input) {
    return b(unit->run_method("both", a(input)).toTensor());
  };
  auto net = wrap(model, x);
  install(net, relu, bend);
  install(net, Point::operator_pre("Net/cos_0"), bend);
  const Tensor expected = b(bend(a(x).relu()).sin() - bend(a(x).tanh()).cos());
  for (int round = 0; round < kRounds; ++round) {
    ASSERT_TRUE(same(net(x), expected)) << "round " << round;
  }
}

}  // namespace
}  // namespace netfold::test
