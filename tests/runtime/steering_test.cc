#include "models/resnet.h"
#include "runtime/test_models.h"

namespace netfold::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

class Logger : public ModuleHook {
 public:
  Logger(std::string tag, std::vector<std::string>& log) : tag_(std::move(tag)), log_(log) {}

  void on_attach(const std::string& module) override { note("attach " + module); }
  void on_detach(const std::string& /*module*/) override { note("detach"); }
  Tensor pre_forward(const Tensor& /*input*/) override { return note("pre"); }
  Tensor post_forward(const Tensor& /*output*/) override { return note("post"); }
  Tensor backward(const Tensor& /*gradient*/) override { return note("backward"); }

 private:
  Tensor note(const std::string& event) {
    log_.push_back(tag_ + " " + event);
    return {};
  }

  std::string tag_;
  std::vector<std::string>& log_;
};

TEST(HookObjects, NestKeepTheirPlaceWhenReplacedAndDetachOnce) {
  std::vector<std::string> log;
  const auto logger = [&](const char* tag) { return std::make_shared<Logger>(tag, log); };
  const Tensor x = torch::randn({3, 4});
  {
    const auto net = wrap(two_layers(), x);
    const auto outer = logger("A");
    net.hooks().append("b", "outer", outer);
    net.hooks().append("b", "inner", logger("B"));
    EXPECT_EQ(net.hooks().get("b", "outer"), outer);
    EXPECT_THAT([&] { net.hooks().append("b", "outer", logger("X")); }, fails_with("outer"));
    net.hooks().replace("b", "outer", logger("C"));
    EXPECT_THAT(std::exchange(log, {}),
                ElementsAre("A attach Net/Linear[b]", "B attach Net/Linear[b]",
                            "C attach Net/Linear[b]", "A detach"));
    net(x).sum().backward();
    EXPECT_THAT(std::exchange(log, {}),
                ElementsAre("C pre", "B pre", "B post", "C post", "C backward", "B backward"));
    net.hooks().remove("b", "inner", Detach::kNo);
    EXPECT_THAT([&] { net.hooks().remove("b", "inner"); },
                fails_with("no hook \"inner\"", "outer"));
  }
  EXPECT_THAT(log, ElementsAre("C detach"));
}

TEST(HookObjects, ReadAnInnerLayerOfAnUnmodifiedModel) {
  examples::ResNet18 model;
  model->eval();
  const Tensor x = torch::randn({1, 3, 32, 32});
  const auto net = wrap(model, x);
  Tensor seen;
  net.hooks().append("bn1", "tap", [&](const Tensor& y) { seen = y; });
  EXPECT_TRUE(same(net(x), model(x)));
  // The model's relu_ writes that tensor afterwards, which the hook must not see.
  EXPECT_TRUE(same(seen, model->bn1(model->conv1(x))));
}

TEST(Inspection, ListsHooksByModuleInRunningOrder) {
  auto net = wrap(two_layers(), torch::randn({3, 4}));
  net.register_insertion_command({Point::module_post("a"), bend, 0, "out"});
  net.register_insertion_command(
      {Point::operator_pre("Net/Linear[a]/addmm_0", 1), bend, 7, "late"});
  net.register_insertion_command(
      {Point::operator_pre("Net/Linear[a]/addmm_0", 1), bend, 2, "early"});
  net.register_insertion_command({Point::weight("a.weight"), bend, 9, "mask"});
  net.register_insertion_command({Point::operator_post("Net/relu_0"), bend, 0, "top"});
  net.commit();
  EXPECT_EQ(c10::str(net.hooks()),
            "(the model)\n  top: operator_post Net/relu_0:0, priority 0\n"
            "a\n  mask: weight a.weight, priority 9\n"
            "  early: operator_pre Net/Linear[a]/addmm_0:1, priority 2\n"
            "  late: operator_pre Net/Linear[a]/addmm_0:1, priority 7\n"
            "  out: module_post, priority 0\n");
}

/// b(a(x)), whose two layers can be fused into one called `ab`.
struct Fusion : testing::Test {
  Fusion() {
    model->body = [this](const Tensor& x) { return b(a(x)); };
  }

  Transfer fusion() {
    const auto change = [this] {
      model->register_module("ab", ab);
      model->body = [this](const Tensor& input) { return ab(input); };
    };
    const auto undo = [this] {
      model->unregister_module("ab");
      model->body = [this](const Tensor& input) { return b(a(input)); };
    };
    return {.from = {"a", "b"}, .to = "ab", .change = change, .undo = undo};
  }

  void expect_refusal(const Point& point, const Transfer& transfer, const char* why) {
    SCOPED_TRACE(point.str());
    auto net = wrap(model, x);
    net.register_insertion_command({Point::module_pre("a"), bend, 0, "movable"});
    net.register_insertion_command({point, bend, -1, "stubborn"});
    net.commit();
    const Tensor before = net(x);
    EXPECT_THAT([&] { net.hooks().transfer(transfer); },
                fails_with("\"stubborn\"", "the module \"", why));
    EXPECT_FALSE(model->named_children().contains("ab"));
    EXPECT_TRUE(same(net(x), before));
  }

  std::shared_ptr<Net> model = plain();
  torch::nn::Linear a = model->linear("a");
  torch::nn::Linear b = model->linear("b");
  torch::nn::Linear ab{4, 4};
  Tensor x = torch::randn({3, 4});
};

TEST_F(Fusion, MovesTheFirstsPreAndBackwardHooksAndTheLastsPostHooks) {
  auto net = wrap(model, x);
  install(net, Point::module_pre("a"), bend);
  install(net, Point::module_backward("a"), bend);
  install(net, Point::operator_post("Net/Linear[b]/addmm_0"), bend);
  net.hooks().transfer(fusion());
  expect_like(net, [&](const Tensor& input) {
    const Tensor h = bend(input);
    h.register_hook(bend);
    return bend(ab(h));
  });
  EXPECT_TRUE(net->named_parameters().contains("ab.weight"));
}

TEST_F(Fusion, IsRefusedByAHookOnAValueThatWouldVanish) {
  for (const Point& point :
       {Point::module_post("a"), Point::module_pre("b"), Point::module_backward("b"),
        Point::weight("a.weight"), Point::operator_post("Net/Linear[a]/addmm_0"),
        Point::operator_pre("Net/Linear[b]/addmm_0", 1)}) {
    expect_refusal(point, fusion(), "would vanish");
  }
}

TEST_F(Fusion, SideBySideIsRefusedByAnyHook) {
  Transfer transfer = fusion();
  transfer.side_by_side = true;
  expect_refusal(Point::module_post("b"), transfer, "side by side");
}

TEST_F(Fusion, ByAModuleWithoutTheHookedPlaceIsUndone) {
  ab = torch::nn::Linear(torch::nn::LinearOptions(4, 4).bias(false));
  Transfer transfer = fusion();
  transfer.from = {"a"};
  expect_refusal(Point::weight("a.bias"), transfer, "no such place");
}

TEST_F(Fusion, LimitedToSomeKindsRemovesTheOthers) {
  auto net = wrap(model, x);
  install(net, Point::module_pre("a"), bend);
  install(net, Point::module_post("a"), bend);
  Transfer transfer = fusion();
  transfer.kinds = {PointKind::kModulePre};
  net.hooks().transfer(transfer);
  EXPECT_TRUE(same(net(x), ab(bend(x))));
}

TEST(Wrap, LeavesTrainModeToTheFirstTrainingForwardIfAsked) {
  const auto model = plain();
  model->body = [&](const Tensor& x) { return model->is_training() ? x.tanh() : x.relu(); };
  const Tensor x = torch::randn({3});
  const auto net = wrap(model, x, {.record_training = false});
  EXPECT_EQ(net.graph().find("Net/tanh_0"), nullptr);
  net(x);
  EXPECT_NE(net.graph().find("Net/tanh_0"), nullptr);
}

TEST(Queries, AnswerOnResNet18) {
  const auto net = wrap(examples::ResNet18(), torch::randn({2, 3, 32, 32}));
  const std::vector<Block> blocks = net.blocks();
  ASSERT_EQ(blocks.size(), 10);
  EXPECT_THAT(blocks[0].inputs, ElementsAre("ResNet18/input_0"));
  EXPECT_THAT(blocks[1].inputs, ElementsAre(blocks[0].output));
  EXPECT_EQ(blocks[9].output, "ResNet18/Linear[fc]/addmm_0");
  EXPECT_EQ(net.modules_of_type("Conv2d").size(), 20);
  EXPECT_TRUE(net.in_weighted_layer("ResNet18/Linear[fc]/t_0"));
  EXPECT_FALSE(net.in_weighted_layer("layer1"));
  EXPECT_EQ(net.nodes_of("fc").size(), 2);

  const Pattern pattern("convolution batch_norm relu?");
  const auto points = net.insertion_points({.pattern = pattern});
  ASSERT_EQ(points.size(), 20);
  EXPECT_THAT(points[0].shape, ElementsAre(2, 64, 16, 16));
  EXPECT_EQ(net.insertion_points({.pattern = pattern, .outside_weighted_layers = true}).size(), 9);
  EXPECT_THAT(net.find(Pattern("gelu")), IsEmpty());
  EXPECT_THAT([&] { return net.find(Pattern("conv2d rleu")); }, fails_with("\"rleu\" is neither"));
}

}  // namespace
}  // namespace netfold::test
