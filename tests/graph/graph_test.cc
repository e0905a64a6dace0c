#include <gmock/gmock.h>
#include <netfold/graph/comparator.h>
#include <netfold/graph/error.h>
#include <netfold/graph/graph.h>

#include <nlohmann/json.hpp>

namespace netfold {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

/// Node i is called `op_i`, and has the edges at position i.
Graph make_graph(const std::vector<std::vector<Edge>>& edges, const Scope& scope = {}) {
  std::vector<Node> nodes;
  for (NodeId id = 0; std::cmp_less(id, edges.size()); ++id) {
    nodes.push_back({id, make_address(scope, "op", id), "op", scope});
    nodes.back().edges = edges[id];
  }
  return Graph(std::move(nodes));
}

TEST(Graph, OrdersProducersFirstAndOtherwiseAsRecorded) {
  const Graph graph = make_graph({{}, {{3}}, {{0}}, {{0}, {.producer = 1, .carried = true}}});
  EXPECT_THAT(graph.order(), ElementsAre(0, 2, 3, 1));
  EXPECT_THAT(graph[3].inputs, ElementsAre("op_0", "op_1"));
  EXPECT_EQ(graph.edge_count(), 4);
}

TEST(Graph, ListsEachUseOfANode) {
  const Graph graph = make_graph({{}, {{0, 0, 0}, {0, 0, 1}}});
  const std::vector<Use> uses = graph.uses(0);
  ASSERT_EQ(uses.size(), 2);
  EXPECT_EQ(uses[0].node.id, 1);
  EXPECT_NE(uses[0].edge.port, uses[1].edge.port);
  EXPECT_TRUE(graph.uses(1).empty());
}

TEST(Graph, MarksTheEdgeThatClosesACycle) {
  const Graph graph = make_graph({{}, {{0}, {2}}, {{1}}});
  EXPECT_THAT(graph.order(), ElementsAre(0, 1, 2));
  EXPECT_TRUE(graph[1].edges[1].carried);
  EXPECT_FALSE(graph[1].edges[0].carried || graph[2].edges[0].carried);
}

TEST(Graph, FindsAddressesOrNamesTheNearest) {
  const Graph graph = make_graph({{}});
  EXPECT_EQ(graph.find("op_0"), &graph[0]);
  EXPECT_EQ(Graph().find("op_0"), nullptr);
  EXPECT_EQ(Graph().edge_count(), 0);
  EXPECT_THAT([&] { graph.at("op_7"); }, testing::ThrowsMessage<Error>(HasSubstr("Nearest: op_0")));
}

TEST(GraphText, DotDashesCarriedEdges) {
  const std::string dot = make_graph({{{1, 0, 0, {2}, "", true}}, {{0, 0, 0, {2, 3}}}}).to_dot();
  EXPECT_THAT(dot, HasSubstr("n0 -> n1 [label=\"2x3\"];"));
  EXPECT_THAT(dot, HasSubstr("n1 -> n0 [label=\"2\", style=dashed"));
}

TEST(GraphText, JsonHoldsEveryEdge) {
  const auto json = nlohmann::json::parse(make_graph({{}, {{0, 2, 1, {5}, "int64"}}}).to_json());
  EXPECT_EQ(json["edges"], nlohmann::json::parse(R"([{"from": 0, "output": 2, "to": 1, "port": 1,
                                    "shape": [5], "dtype": "int64", "carried": false}])"));
}

TEST(GraphText, NamesStayText) {
  const Graph graph = make_graph({{}}, Scope().child("N", "\"]; a -> b\n\\N&lt;\\"));
  EXPECT_THAT(graph.to_dot(), HasSubstr(R"([label="N[\"]; a -> b\n\\N&amp;lt;\\]/op_0"];)"));
  EXPECT_EQ(nlohmann::json::parse(graph.to_json())["nodes"][0]["address"], graph[0].address);
}

TEST(GraphText, BytesThatAreNoTextCannotEndIt) {
  const Graph graph = make_graph({{}}, Scope().child(std::string("a\0b\xff", 4)));
  EXPECT_EQ(graph.to_dot().find('\0'), std::string::npos);
  EXPECT_TRUE(nlohmann::json::accept(graph.to_json()));
}

TEST(Comparator, IgnoresLeadingDimensionsButNotTheRank) {
  const auto same = compare_shapes("*").same;
  EXPECT_TRUE(same({{1, 3}, {}}, {{8, 3}, {}}));
  EXPECT_FALSE(same({{1, 3}}, {{1, 4}}));
  EXPECT_FALSE(same({{3}}, {{3, 1}}));
  EXPECT_FALSE(compare_shapes("*", 0).same({{1, 3}}, {{8, 3}}));
}

}  // namespace
}  // namespace netfold
