#include "runtime/test_models.h"

namespace netfold::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

/// Writes its name into a log: alone when it runs, after + when attached and after - when detached.
struct Logged : Hook {
  Logged(std::string label, std::string& log) : label(std::move(label)), log(log) {}

  Tensor forward(const Tensor& /*tensor*/) override {
    log += label;
    return {};
  }
  void on_attach(const Point& /*point*/) override {
    TORCH_CHECK(label != "refuses");
    log += "+" + label;
  }
  void on_detach(const Point& /*point*/) override { log += "-" + label; }

  std::string label;
  std::string& log;
};

struct Stub : Algorithm {
  AlgorithmStatistics statistics() const override {
    return {name, {{"steps", steps}, {"epochs", epochs}}};
  }
  Stage stage() const override { return epochs >= term ? Stage::kFull : Stage::kUncompressed; }
  Tensor loss() override { return torch::full({}, static_cast<double>(term)); }
  void step() override { ++steps; }
  void epoch_step() override { ++epochs; }

  std::string name;
  int term = 0;
  int steps = 0;
  int epochs = 0;
};

/// Builds a Stub whose loss, and whose last epoch, is the builder's priority.
struct StubBuilder : AlgorithmBuilder {
  StubBuilder(int order, std::function<void(Network&)> work)
      : order(order), work(std::move(work)) {}

  std::string name() const override { return "stub" + std::to_string(order); }
  int priority() const override { return order; }
  std::shared_ptr<Algorithm> build(Network& draft) override {
    work(draft);
    auto stub = std::make_shared<Stub>();
    stub->name = name();
    stub->term = order;
    return stub;
  }

  int order;
  std::function<void(Network&)> work;
};

struct Commit : testing::Test {
  std::shared_ptr<Hook> logged(const std::string& name) {
    return std::make_shared<Logged>(name, log);
  }
  void queue(Network& network, const std::string& name) {
    network.register_insertion_command({relu, logged(name), 0, name});
  }
  void queue_algorithm(int priority, std::function<void(Network&)> work = [](Network&) {}) {
    net.register_algorithm(std::make_shared<StubBuilder>(priority, std::move(work)));
  }
  std::string take_log() { return std::exchange(log, ""); }

  std::string log;
  Point relu = Point::operator_post("Net/relu_0");
  Tensor x = torch::randn({3, 4});
  Wrapped net = wrap(two_layers(), x);
};

TEST_F(Commit, OneBadPointInstallsNothing) {
  const std::vector<std::pair<Point, std::string>> faults = {
      {Point::operator_post("Net/relu_1"), "Nearest: Net/relu_0"},
      {Point::operator_pre("Net/relu_0", 1), "no input port 1"},
      {Point::operator_post("Net/relu_0", -1), "no output -1"},
      {Point::weight("a.wieght"), "Nearest: a.weight"},
      {Point::module_pre("c"), "Nearest: "}};
  for (const auto& [point, message] : faults) {
    queue(net, "a");
    net.register_insertion_command({point, &bend});
    EXPECT_THAT([&] { net.commit(); }, fails_with("[commit]", point.address, message));
    net.commit();
    EXPECT_THAT(net.hooks().list(), IsEmpty());
  }
  EXPECT_TRUE(same(net(x), net.module()->forward(x)));
  EXPECT_EQ(log, "");
}

TEST_F(Commit, NamesAreUniqueAtTheirPoint) {
  queue(net, "a");
  net.register_insertion_command({Point::operator_pre("Net/relu_0"), &bend, 0, "a"});
  net.commit();
  queue(net, "a");
  EXPECT_THAT([&] { net.commit(); }, fails_with("Net/relu_0", "\"a\""));
  EXPECT_EQ(net.hooks().list().size(), 2);
}

TEST_F(Commit, AHookThatRefusesToAttachUndoesTheOthers) {
  queue(net, "a");
  queue(net, "refuses");
  EXPECT_THROW(net.commit(), c10::Error);
  net(x);
  EXPECT_EQ(log, "+a-a");
}

TEST_F(Commit, AFailingBuilderInstallsNothing) {
  queue(net, "a");
  queue_algorithm(1, [&](Network& draft) { queue(draft, "b"); });
  queue_algorithm(2, [](Network&) { throw Error("build", "no data."); });
  EXPECT_THAT([&] { net.commit(); }, fails_with("no data"));
  net(x);
  EXPECT_EQ(log, "");
}

TEST_F(Commit, BuildersRunByPriorityAndSeeEarlierHooks) {
  queue_algorithm(2, [](Network& draft) { draft.dummy_forward(); });
  queue_algorithm(1, [&](Network& draft) { queue(draft, "a"); });
  net.commit();
  EXPECT_EQ(log, "a+a");
  EXPECT_EQ(net.hooks().list(relu).at(0).owner, "stub1");
}

TEST_F(Commit, NoAlgorithmGivesAControllerThatDoesNothing) {
  const Controller controller = net.commit();
  controller.scheduler.step();
  controller.scheduler.epoch_step();
  EXPECT_EQ(controller.loss().item<float>(), 0);
  EXPECT_EQ(controller.stage(), Stage::kUncompressed);
  EXPECT_THAT(controller.statistics().algorithms, IsEmpty());
  EXPECT_THAT([&] { controller.statistics()["stub1"]; }, fails_with("stub1"));
}

TEST_F(Commit, OneAlgorithmGivesItsOwnController) {
  queue_algorithm(3);
  const Controller controller = net.commit();
  EXPECT_EQ(controller.algorithms().size(), 1);
  EXPECT_EQ(controller.loss().item<float>(), 3);
}

TEST_F(Commit, SeveralAlgorithmsAreSteeredTogether) {
  queue_algorithm(1);
  queue_algorithm(2);
  const Controller controller = net.commit();
  EXPECT_EQ(controller.loss().item<float>(), 3);
  EXPECT_EQ(controller.children().at(1).loss().item<float>(), 2);
  for (const Stage stage : {Stage::kUncompressed, Stage::kPartial, Stage::kFull}) {
    EXPECT_EQ(controller.stage(), stage);
    controller.scheduler.epoch_step();
  }
  controller.scheduler.step();
  const Statistics statistics = controller.statistics();
  for (const char* name : {"stub1", "stub2"}) {
    EXPECT_THAT(statistics[name].values,
                ElementsAre(testing::Pair("epochs", 3), testing::Pair("steps", 1)));
  }
}

TEST_F(Commit, ReplacingKeepsThePositionAndRemovingDetaches) {
  for (const char* name : {"a", "b", "c"}) {
    queue(net, name);
  }
  net.commit();
  EXPECT_EQ(take_log(), "+a+b+c");
  const auto replacement = logged("x");
  net.hooks().replace(relu, "b", replacement);
  EXPECT_EQ(net.hooks().get(relu, "b"), replacement);
  EXPECT_EQ(take_log(), "+x-b");
  net(x);
  EXPECT_EQ(take_log(), "axc");
  net.hooks().remove(relu, "a");
  net.hooks().remove(relu, "c", Detach::kNo);
  net.hooks().replace(relu, "b", logged("y"), Detach::kNo);
  net(x);
  EXPECT_EQ(take_log(), "-a+yy");
  EXPECT_THAT([&] { net.hooks().remove(relu, "gone"); }, fails_with("gone"));
  EXPECT_THAT([&] { net.hooks().replace(relu, "b", nullptr); }, fails_with("null"));
}

TEST_F(Commit, DestroyingTheNetworkDetaches) {
  {
    auto other = wrap(two_layers(), x);
    queue(other, "a");
    other.commit();
  }
  EXPECT_EQ(log, "+a-a");
}

TEST_F(Commit, AHookMayRemoveHooksWhileItRuns) {
  const auto remove_both = [this](const Tensor&) {
    net.hooks().remove(relu, "once");
    net.hooks().remove(relu, "a");
  };
  net.register_insertion_command({relu, remove_both, 0, "once"});
  queue(net, "a");
  net.commit();
  net(x);
  net(x);
  EXPECT_EQ(log, "+a-aa");
}

TEST_F(Commit, AModuleAsAHookIsOwnedUntilRemoved) {
  const torch::nn::Linear adapter(4, 4);
  net.register_insertion_command({relu, adapter, 0, "adapter"});
  net.commit();
  EXPECT_EQ(net->parameters().size(), 6);
  net(x).sum().backward();
  EXPECT_TRUE(adapter->weight.grad().defined());
  net.hooks().remove(relu, "adapter");
  EXPECT_EQ(net->parameters().size(), 4);
}

}  // namespace
}  // namespace netfold::test
