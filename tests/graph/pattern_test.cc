#include <gmock/gmock.h>
#include <netfold/graph/error.h>
#include <netfold/graph/pattern.h>
#include <netfold/graph/point_graph.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <random>
#include <set>

namespace netfold {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::ThrowsMessage;
using Matches = std::vector<std::vector<NodeId>>;
using Step = std::pair<std::string, std::vector<NodeId>>;

/// Node i is the operator at position i, and reads the nodes listed with it.
Graph make_graph(const std::vector<Step>& steps) {
  const std::map<std::string, Metatype> types{{"in", Metatype::kInput},
                                              {"conv2d", Metatype::kConvolution},
                                              {"depthwise", Metatype::kDepthwiseConvolution},
                                              {"bn", Metatype::kBatchNorm},
                                              {"relu", Metatype::kActivation},
                                              {"gelu", Metatype::kActivation},
                                              {"plus", Metatype::kAdd},
                                              {"reshape", Metatype::kView},
                                              {"cat", Metatype::kConcatenate}};
  std::vector<Node> nodes;
  for (const auto& [op, inputs] : steps) {
    const auto id = static_cast<NodeId>(nodes.size());
    Node& node = nodes.emplace_back(Node{id, make_address({}, op, id), op, {}, types.at(op)});
    node.outputs = {{{id}}};
    for (const NodeId input : inputs) {
      node.edges.push_back({input, 0, static_cast<int32_t>(node.ports.size())});
      node.ports.push_back({{{input}}, true});
    }
  }
  return Graph(std::move(nodes));
}

Matches find(const Graph& graph, const Pattern& pattern, MatchOptions options = {}) {
  Matches matches;
  std::ranges::transform(pattern.find(graph, options), std::back_inserter(matches),
                         &PatternMatch::nodes);
  return matches;
}
Matches find(const Graph& graph, const char* text, MatchOptions options = {}) {
  return find(graph, Pattern(text), options);
}

const Graph kChain = make_graph({{"in", {}},
                                 {"conv2d", {0}},
                                 {"bn", {1}},
                                 {"relu", {2}},
                                 {"depthwise", {3}},
                                 {"reshape", {4}},
                                 {"gelu", {5}}});
const Graph kResidual = make_graph(
    {{"in", {}}, {"relu", {0}}, {"conv2d", {1}}, {"bn", {2}}, {"plus", {3, 1}}, {"relu", {4}}});

TEST(Pattern, MatchesSequencesAlternativesAndOptionalsThroughViews) {
  EXPECT_EQ(find(kChain, "convolution batch_norm? (relu | gelu)"), (Matches{{1, 2, 3}, {4, 6}}));
  EXPECT_EQ(find(kChain, "conv2d batch_norm? relu?"), (Matches{{1, 2, 3}}));
  EXPECT_EQ(find(kChain, "depthwise_convolution view _"), (Matches{{4, 5, 6}}));
  EXPECT_EQ(find(kChain, "_ op:gelu"), (Matches{{4, 6}}));
  EXPECT_THAT(find(kChain, "conv2d relu"), IsEmpty());
}

TEST(Pattern, AppliesPredicates) {
  const Pattern pattern("convolution{late}",
                        {{"late", [](const Node& node) { return node.id > 1; }}});
  EXPECT_EQ(find(kChain, pattern), (Matches{{4}}));
}

TEST(Pattern, GivesEachBranchItsOwnInputInAnyOrder) {
  EXPECT_EQ(find(kResidual, "[relu, conv2d bn] add"), (Matches{{1, 2, 3, 4}}));
  EXPECT_EQ(find(kResidual, "[_, bn] add"), (Matches{{1, 3, 4}}));
  EXPECT_THAT(find(kResidual, "[bn, bn] add"), IsEmpty());
}

TEST(Pattern, MakesBranchesStartAtOneNode) {
  EXPECT_EQ(find(kResidual, "relu [conv2d bn, conv2d?] add relu"), (Matches{{1, 2, 3, 4, 5}}));
  const Graph two_sources = make_graph({{"in", {}},
                                        {"relu", {0}},
                                        {"relu", {0}},
                                        {"conv2d", {1}},
                                        {"conv2d", {2}},
                                        {"plus", {3, 4}}});
  EXPECT_THAT(find(two_sources, "relu [conv2d, conv2d] add"), IsEmpty());
  EXPECT_EQ(find(two_sources, "input [relu conv2d, relu conv2d] add"),
            (Matches{{0, 1, 2, 3, 4, 5}}));
}

TEST(Pattern, KeepsFusableMatchesFromValuesWithASecondReader) {
  EXPECT_EQ(find(kResidual, "relu? conv2d bn"), (Matches{{1, 2, 3}}));
  EXPECT_EQ(find(kResidual, "relu? conv2d bn", {.fusable = true}), (Matches{{2, 3}}));
}

TEST(Pattern, EndsOnAGraphWithExponentiallyManyPaths) {
  // 30 levels of 8 nodes that each read the whole level before: 8^30 paths.
  std::vector<Step> steps(8, {"in", {}});
  std::string text = "input";
  for (NodeId level = 0; level < 30; ++level) {
    std::vector<NodeId> before(8);
    std::iota(before.begin(), before.end(), 8 * level);
    steps.insert(steps.end(), 8, {"cat", before});
    text += " _";
  }
  const Graph graph = make_graph(steps);
  EXPECT_EQ(find(graph, text.c_str()).size(), 8);
  EXPECT_THAT(find(graph, ("relu " + text).c_str()), IsEmpty());
}

TEST(Pattern, AgreesWithASearchOfAllPathsOnRandomGraphs) {
  const std::vector<std::string> ops{"conv2d", "relu", "bn"};
  std::mt19937 random(7);
  for (int round = 0; round < 300; ++round) {
    std::vector<Step> steps{{"in", {}}};
    for (NodeId id = 1; id < 12; ++id) {
      steps.push_back({ops[random() % 3],
                       {static_cast<NodeId>(random() % id), static_cast<NodeId>(random() % id)}});
    }
    const std::vector<std::string> wanted{ops[random() % 3], ops[random() % 3], ops[random() % 3]};
    const std::function<bool(NodeId, int)> ends = [&](NodeId id, int at) {
      return steps[id].first == wanted[at] &&
             (at == 0 || std::ranges::any_of(steps[id].second,
                                             [&](NodeId input) { return ends(input, at - 1); }));
    };
    std::set<NodeId> covered;
    for (const auto& match :
         find(make_graph(steps), (wanted[0] + " " + wanted[1] + " " + wanted[2]).c_str())) {
      ASSERT_EQ(match.size(), 3);
      EXPECT_TRUE(ends(match[2], 2));
      EXPECT_THAT(steps[match[2]].second, testing::Contains(match[1]));
      EXPECT_THAT(steps[match[1]].second, testing::Contains(match[0]));
      covered.insert(match.begin(), match.end());
    }
    for (NodeId id = 0; id < 12; ++id) {
      EXPECT_TRUE(!ends(id, 2) || covered.contains(id)) << "round " << round;
    }
  }
}

TEST(Pattern, NamesThePlaceOfAMistake) {
  const auto fails = [](const std::string& text, const char* part) {
    EXPECT_THAT([&] { return Pattern(text); }, ThrowsMessage<Error>(HasSubstr(part))) << text;
  };
  fails("", "expected a name at position 0");
  fails("relu (bn", "expected `)` at position 8");
  fails("relu > bn", "position 5");
  fails("[relu, bn]", "need a node after them");
  fails("[relu, bn] add?", "need a node after them");
  fails("relu{wide}", "no predicate \"wide\"");
  fails(std::string(100, '('), "nest more than 32");
  fails(std::string(5000, 'a'), "longer than 4096");
}

std::vector<std::string> describe(const std::vector<PointVertex>& vertices) {
  std::vector<std::string> lines;
  for (const PointVertex& vertex : vertices) {
    std::string line =
        std::array{"pre ", "", "post "}[static_cast<size_t>(vertex.kind)] + vertex.address;
    std::ranges::for_each(vertex.inputs,
                          [&](size_t input) { line += " <" + std::to_string(input); });
    lines.push_back(line);
  }
  return lines;
}

TEST(PointGraph, PutsAVertexAtEachPortAndOutput) {
  const auto vertices = point_graph(make_graph({{"in", {}}, {"plus", {0, 0}}}));
  EXPECT_THAT(describe(vertices), ElementsAre("in_0", "post in_0 <0", "pre plus_1 <1",
                                              "pre plus_1 <1", "plus_1 <2 <3", "post plus_1 <4"));
  EXPECT_EQ(vertices[3].port, 1);
  EXPECT_THAT(vertices[5].shape, ElementsAre(1));
}

TEST(PointGraph, MergesFusableChains) {
  const auto vertices = point_graph(kChain, {.merge_fusable_chains = true});
  EXPECT_THAT(describe(vertices), ElementsAre("in_0", "post in_0 <0", "pre conv2d_1 <1",
                                              "conv2d_1 <2", "post relu_3 <3", "pre depthwise_4 <4",
                                              "depthwise_4 <5", "post gelu_6 <6"));
  EXPECT_THAT(vertices[6].nodes, ElementsAre(4, 5, 6));
}

}  // namespace
}  // namespace netfold
