#include <gmock/gmock.h>
#include <netfold/graph/error.h>
#include <netfold/graph/selector.h>

namespace netfold {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;

TEST(Scope, SpellsItsElementsAndItsPath) {
  const Scope root = Scope().child("Net");
  const Scope layer = root.child("ModuleList", "ml").child("Conv2d", "1");
  EXPECT_EQ(layer.str(), "Net/ModuleList[ml]/Conv2d[1]");
  EXPECT_EQ(layer.path(), "ml.1");
  EXPECT_EQ(layer.depth(), 3);
  EXPECT_EQ(layer.parent().parent(), root);
  EXPECT_EQ(root.path(), "");
  EXPECT_EQ(root.child("Loose").child("Linear", "fc").path(), "fc");
  EXPECT_TRUE(Scope().parent().empty());
  EXPECT_EQ(make_address(layer, "conv2d", 2), "Net/ModuleList[ml]/Conv2d[1]/conv2d_2");
  EXPECT_EQ(make_address({}, "relu", 0), "relu_0");
}

TEST(Scope, ContainsWholeElementsOnly) {
  const Scope block = Scope().child("Net").child("Block", "b1");
  EXPECT_TRUE(Scope().contains(block));
  EXPECT_TRUE(block.contains(Scope().child("Net").child("Block", "b1").child("ReLU", "act")));
  EXPECT_FALSE(block.contains(block.parent()));
  EXPECT_FALSE(block.contains(block.parent().child("Block", "b10")));
  EXPECT_FALSE(block.contains(Scope().child("Other").child("Block", "b1")));
}

TEST(Scope, EndlessNestingIsAnError) {
  const auto nest = [] {
    Scope scope;
    for (int depth = 0; depth < 10'000; ++depth) {
      scope = scope.child("Net");
    }
  };
  EXPECT_THAT(nest, ThrowsMessage<Error>(HasSubstr("contain itself")));
}

TEST(Scope, ClassNamesLoseNamespacesAndImpl) {
  EXPECT_EQ(plain_class_name("torch::nn::Conv2dImpl"), "Conv2d");
  EXPECT_EQ(plain_class_name("(anonymous namespace)::BlockImpl<std::pair<int, a::B>>"), "Block");
  EXPECT_EQ(plain_class_name("__torch__.torch.nn.modules.___torch_mangle_3.Linear"), "Linear");
  EXPECT_EQ(plain_class_name("Impl"), "Impl");
}

struct Selectors : testing::Test {
  Selectors() {
    const Scope root = Scope().child("Net");
    const Scope block = root.child("Sequential", "layer1").child("Block", "0");
    add(root.child("Conv2d", "conv1"), "conv2d");
    add(block.child("Conv2d", "conv1"), "conv2d");
    add(block, "add");
    add(root.child("Linear", "layer10"), "linear");
    add(root, "div");
  }

  void add(const Scope& scope, const std::string& op) {
    nodes.push_back({static_cast<NodeId>(nodes.size()), make_address(scope, op, 0), op, scope});
  }

  std::vector<NodeId> included(const std::vector<std::string>& targets,
                               const std::vector<std::string>& ignored = {}) const {
    const ScopeFilter filter(ignored, targets);
    std::vector<NodeId> ids;
    for (const Node& node : nodes) {
      if (filter.includes(node)) {
        ids.push_back(node.id);
      }
    }
    return ids;
  }

  std::vector<Node> nodes;
};

TEST_F(Selectors, PathsScopesAndAddressesCoverWhatLiesBelow) {
  EXPECT_THAT(included({"layer1"}), ElementsAre(1, 2));
  EXPECT_THAT(included({"conv1"}), ElementsAre(0));
  EXPECT_THAT(included({"layer1.0.conv1"}), ElementsAre(1));
  EXPECT_THAT(included({"Net/Sequential[layer1]"}), ElementsAre(1, 2));
  EXPECT_THAT(included({"Net/div_0"}), ElementsAre(4));
  EXPECT_THAT(included({"Net"}), testing::SizeIs(5));
}

TEST_F(Selectors, InGlobsOnlyStarsAndQuestionMarksAreSpecial) {
  EXPECT_THAT(included({"*.conv1"}), ElementsAre(1));
  EXPECT_THAT(included({"layer1?"}), ElementsAre(3));
  EXPECT_THAT(included({"*Conv2d[conv1]"}), ElementsAre(0, 1));
  EXPECT_THAT(included({"layer[1]", "laye.1", "conv1|x", "conv1\\"}), IsEmpty());
}

TEST_F(Selectors, ExpressionsAreSearchedFor) {
  EXPECT_THAT(included({"{re}(add|div)_\\d"}), ElementsAre(2, 4));
  EXPECT_THAT(included({"{re}^layer\\d$"}), ElementsAre(1, 2));
}

TEST_F(Selectors, UnderstandTheSpellingsOfNncf) {
  EXPECT_THAT(included({"Net/NNCFConv2d[conv1]/conv2d_0"}), ElementsAre(0));
  EXPECT_THAT(included({"Net/Sequential[layer1]/Block[0]/__iadd___0"}), ElementsAre(2));
  EXPECT_THAT(included({"{re}.*__truediv__.*", "*NNCFLinear*"}), ElementsAre(3, 4));
}

TEST_F(Selectors, FindAModuleThatIsReallyNamedAsNncfWould) {
  add(Scope().child("Net").child("NNCFHead", "head"), "relu");
  EXPECT_THAT(included({"Net/NNCFHead[head]"}), ElementsAre(5));
  EXPECT_THAT(included({"*NNCFHead*"}), ElementsAre(5));
  EXPECT_THAT(included({"{re}NNCFHead"}), ElementsAre(5));
}

TEST_F(Selectors, IgnoredWinsOverTargeted) {
  EXPECT_THAT(included({"layer1"}, {"*conv1"}), ElementsAre(2));
  EXPECT_THAT(included({}, {"layer1"}), ElementsAre(0, 3, 4));
}

TEST_F(Selectors, OneThatMatchesNothingListsTheNearestNames) {
  const std::vector<Scope> uncalled = {Scope().child("Net").child("Linear", "auxiliary")};
  const auto require = [&](const std::string& text) {
    return [&, text] { ScopeFilter({text}, {}).require_matches(nodes, uncalled, "wrap"); };
  };
  EXPECT_THAT(require("layer5"),
              ThrowsMessage<Error>(HasSubstr(
                  "[wrap] ignored_scopes entry \"layer5\" matches nothing. Nearest: layer1")));
  EXPECT_THAT(require("Net/div_1"), ThrowsMessage<Error>(HasSubstr("Nearest: Net/div_0")));
  EXPECT_NO_THROW(require("auxiliary")());
  EXPECT_THAT(require("auxilary"), ThrowsMessage<Error>(HasSubstr("Nearest: auxiliary")));
}

TEST_F(Selectors, EmptyOrMalformedTextIsAnError) {
  for (const char* text : {"", "{re}", "{re}(conv"}) {
    EXPECT_THROW(Selector{text}, Error) << text;
  }
}

}  // namespace
}  // namespace netfold
