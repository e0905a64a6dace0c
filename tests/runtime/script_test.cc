#include <netfold/runtime/wrap_script.h>
#include <torch/csrc/jit/frontend/resolver.h>
#include <torch/csrc/jit/serialization/import.h>

#include <sstream>

#include "runtime/test_models.h"

namespace netfold::test {
namespace {

namespace jit = torch::jit;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::IsSupersetOf;

jit::Module make_layer(const std::shared_ptr<jit::CompilationUnit>& unit) {
  jit::Module layer("Layer", unit, /*shouldMangle=*/true);
  layer.register_attribute("training", c10::BoolType::get(), true);
  layer.register_parameter("weight", torch::randn({4, 4}).requires_grad_(), false);
  layer.define(R"(
def forward(self, x):
    return torch.linear(x, self.weight).relu()
)");
  return layer;
}

/// Source that is compiled from C++ has no name for `torch.jit.fork`.
struct ForkResolver : jit::NativeResolver {
  std::shared_ptr<jit::SugaredValue> resolveValue(const std::string& name,
                                                  jit::GraphFunction& function,
                                                  const jit::SourceRange& range) override {
    return name == "fork" ? jit::SpecialFormValue::create(c10::prim::fork)
                          : NativeResolver::resolveValue(name, function, range);
  }
};

struct ScriptTest : testing::Test {
  /// A module with the layers `a` and `b`.
  jit::Module define(const std::string& methods) const {
    jit::Module model("Net", unit, /*shouldMangle=*/true);
    model.register_attribute("training", c10::BoolType::get(), true);
    model.register_attribute("calls", c10::IntType::get(), 0);
    model.register_module("a", a);
    model.register_module("b", b);
    model.define(methods, std::make_shared<ForkResolver>());
    return model;
  }

  jit::Module chain() const {
    return define(R"(
def forward(self, x, gain: float = 1.0):
    self.calls += 1
    return self.b.forward(self.a.forward(x).tanh()) * gain

def encode(self, x):
    return self.a.forward(x)
)");
  }

  static Tensor run(const jit::Module& layer, const Tensor& x) {
    return torch::linear(x, layer.attr("weight").toTensor()).relu();
  }

  std::shared_ptr<jit::CompilationUnit> unit = std::make_shared<jit::CompilationUnit>();
  jit::Module a = make_layer(unit);
  jit::Module b = make_layer(unit);
  Tensor x = torch::randn({3, 4});
};

TEST_F(ScriptTest, ScopesAreExactAndTheModuleIsUntouched) {
  jit::Module model = chain();
  const auto net = wrap(model, x);
  EXPECT_THAT(addresses(net.graph()),
              IsSupersetOf({"Net/Layer[a]/linear_0", "Net/Layer[a]/relu_0", "Net/tanh_0",
                            "Net/Layer[b]/relu_0", "Net/mul_0"}));
  EXPECT_EQ(model.attr("calls").toInt(), 0);
  EXPECT_TRUE(model.is_training() && a.is_training());
  EXPECT_THAT(net->named_parameters().keys(), ElementsAre("a.weight", "b.weight"));
  EXPECT_EQ(net.cost().macs, 96);
  EXPECT_TRUE(same(net(x).toTensor(), model.forward({x}).toTensor()));
}

TEST_F(ScriptTest, HooksGiveTheValuesAndGradientsOfCodeWrittenByHand) {
  auto net = wrap(chain(), x);
  install(net, Point::operator_post("Net/tanh_0"), bend);
  install(net, Point::module_pre("a"), bend);
  install(net, Point::module_post("b"), bend);
  const Tensor actual = net(x).toTensor();
  const Tensor expected = bend(run(b, bend(run(a, bend(x)).tanh())));
  EXPECT_TRUE(same(actual, expected));
  const Tensor weight = a.attr("weight").toTensor();
  EXPECT_TRUE(same(torch::autograd::grad({actual.sum()}, {weight})[0],
                   torch::autograd::grad({expected.sum()}, {weight})[0]));
}

TEST_F(ScriptTest, TakesKeywordArguments) {
  auto net = wrap(chain(), x);
  install(net, Point::operator_pre("Net/mul_0"), bend);
  const Tensor expected = bend(run(b, run(a, x).tanh())) * 3;
  EXPECT_TRUE(same(net({x}, {{"gain", 3.0}}).toTensor(), expected));
  EXPECT_TRUE(same(net.forward({}, {{"x", x}, {"gain", 3.0}}).toTensor(), expected));
}

TEST_F(ScriptTest, MethodsAndSubmodulesRunCompressed) {
  auto net = wrap(chain(), x);
  install(net, Point::operator_post("Net/Layer[a]/relu_0"), bend);
  EXPECT_TRUE(same(net.run_method("encode", {x}).toTensor(), bend(run(a, x))));
  EXPECT_TRUE(same(net.run_method("a.forward", {x}).toTensor(), bend(run(a, x))));
  EXPECT_THAT([&] { net.run_method("encoder", {x}); }, fails_with("encoder", "Nearest: encode"));
  EXPECT_THAT([&] { net.run_method("c.forward", {x}); }, fails_with("no module \"c\""));
}

TEST_F(ScriptTest, ForkedCallsKeepTheirScopesAndHooks) {
  auto net = wrap(define(R"(
def forward(self, x):
    future = fork(self.a.forward, x)
    return self.b.forward(x) + torch.wait(future).tanh()
)"),
                  x);
  install(net, Point::operator_post("Net/Layer[a]/relu_0"), bend);
  const auto calls = count_calls(net, Point::operator_post("Net/tanh_0"));
  EXPECT_TRUE(same(net(x).toTensor(), run(b, x) + bend(run(a, x)).tanh()));
  EXPECT_EQ(*calls, 1);
}

TEST_F(ScriptTest, LoopsFold) {
  auto net = wrap(define(R"(
def forward(self, x, steps: int):
    for _ in range(steps):
        x = self.a.forward(x).tanh()
    return x
)"),
                  {x, 3});
  const auto calls = count_calls(net, Point::operator_post("Net/tanh_0"));
  net({x, 9});
  EXPECT_EQ(*calls, 9);
  EXPECT_THAT(net.unseen(), IsEmpty());
}

TEST_F(ScriptTest, ErrorsKeepTheirType) {
  for (const Point& point : {Point::operator_post("Net/tanh_0"), Point::module_post("a")}) {
    auto net = wrap(chain(), x);
    bool fails = true;
    install(net, point, [&](const Tensor& y) { return fails ? throw std::out_of_range("no") : y; });
    EXPECT_THROW(net(x), std::out_of_range) << point;
    fails = false;
    EXPECT_TRUE(same(net(x).toTensor(), run(b, run(a, x).tanh())));
  }
  EXPECT_THAT([&] { wrap(chain(), torch::randn({3, 5})); }, fails_with("float32[3, 5]"));
}

TEST_F(ScriptTest, AWarmedUpModuleShowsItsOperatorsAsWritten) {
  jit::Module model = chain();
  const std::vector<std::string> cold = addresses(wrap(chain(), x).graph());
  for (int i = 0; i < 5; ++i) {
    model.forward({x}).toTensor().sum().backward();
  }
  auto net = wrap(model, x);
  EXPECT_EQ(addresses(net.graph()), cold);
  install(net, Point::operator_post("Net/tanh_0"), bend);
  for (int i = 0; i < 5; ++i) {
    EXPECT_TRUE(same(net(x).toTensor(), run(b, bend(run(a, x).tanh()))));
  }
}

TEST_F(ScriptTest, ALoadedModuleHasTheSameGraph) {
  std::stringstream file;
  chain().save(file);
  EXPECT_EQ(addresses(wrap(jit::load(file), x).graph()), addresses(wrap(chain(), x).graph()));
}

}  // namespace
}  // namespace netfold::test
