#include <absl/strings/str_join.h>
#include <gmock/gmock.h>
#include <netfold/graph/detail/paths.h>
#include <netfold/graph/detail/replay.h>

#include <map>
#include <set>

#include "graph/programs.h"

namespace netfold::test {
namespace {

using detail::Match;
using detail::Matcher;
using detail::MatchKind;
using detail::Paths;

constexpr uint32_t kPrograms = 400;

/// A property gives what is wrong, or nothing. The shortest counterexamples are shown.
void check(Features features, const std::function<std::string(const Program&, uint32_t)>& property,
           uint32_t programs = kPrograms) {
  std::multimap<size_t, std::string> failures;
  for (uint32_t seed = 0; seed < programs; ++seed) {
    const Program program = Generator(seed, features).program();
    if (const std::string fault = property(program, seed); !fault.empty()) {
      failures.emplace(show(program).size(), absl::StrCat(show(program), "\n  ", fault, "\n"));
    }
  }
  std::string shortest;
  for (auto each = failures.begin(); each != failures.end() && shortest.size() < 1000; ++each) {
    shortest += each->second;
  }
  EXPECT_EQ(failures.size(), 0) << shortest;
}

std::vector<NodeId> nodes_of(const std::vector<Match>& matches) {
  std::vector<NodeId> nodes;
  std::ranges::transform(matches, std::back_inserter(nodes), &Match::node);
  return nodes;
}

std::vector<NodeId> nodes_of(const Paths& paths, const Forward& run) {
  Matcher matcher(paths, {});
  return nodes_of(follow(matcher, run.trace));
}

bool takes_recorded_steps(const Paths& paths, const Forward& run) {
  Matcher matcher(paths, {});
  return std::ranges::all_of(follow(matcher, run.trace), [](const Match& match) {
    return match.kind == MatchKind::kTransition;
  });
}

/// Each call as `statement:node`.
std::string show(const Forward& run, const std::vector<NodeId>& nodes) {
  std::string text;
  for (size_t call = 0; call < nodes.size(); ++call) {
    absl::StrAppend(&text, " ", run.statements[call], ":", nodes[call]);
  }
  return text;
}

bool acyclic_without_carried_edges(const Graph& graph) {
  std::set<NodeId> earlier;
  for (const NodeId id : graph.order()) {
    for (const Edge& edge : graph[id].edges) {
      if (!edge.carried && !earlier.contains(edge.producer)) {
        return false;
      }
    }
    earlier.insert(id);
  }
  return earlier.size() == graph.size();
}

std::string merges_are_stable(const Program& program, uint32_t seed) {
  Paths paths;
  std::vector<std::pair<Forward, std::vector<NodeId>>> merged;
  for (const int trips : {2, 1, 3, 0}) {
    const Forward run(program, trips, seed + trips);
    paths = merge(paths, run.trace, true);
    merged.emplace_back(run, nodes_of(paths, run));
    for (const auto& [earlier, nodes] : merged) {
      if (!takes_recorded_steps(paths, earlier) || nodes_of(paths, earlier) != nodes) {
        return "a replay changed:" + show(earlier, nodes) + " to" +
               show(earlier, nodes_of(paths, earlier));
      }
    }
    const Graph again = merge(paths, run.trace, true).graph;
    if (again.size() != paths.graph.size() || again.edge_count() != paths.graph.edge_count()) {
      return "merging twice added something";
    }
  }
  const Graph& graph = paths.graph;
  if (std::ranges::any_of(graph.nodes(),
                          [&](auto& node) { return graph.find(node.address) != &node; })) {
    return "two nodes share an address";
  }
  return acyclic_without_carried_edges(graph) ? "" : "a cycle has no carried edge";
}

TEST(Merging, KeepsEveryRecordedForwardOnItsNodes) {
  for (const bool marked : {false, true}) {
    check({.branches = true, .loops = 2, .marked = marked, .rotated = true, .shared_weights = true},
          merges_are_stable);
  }
}

/// Recorded at three passes, each statement is one node of its own at any trip count.
std::string statements_are_nodes(const Program& program, uint32_t /*seed*/) {
  const Forward recorded(program, 3);
  const Paths paths = merge({}, recorded.trace, true);
  std::set<std::pair<int, NodeId>> pairs;
  const size_t statements = std::set(recorded.statements.begin(), recorded.statements.end()).size();
  for (const int trips : {3, 5, 2, 1}) {
    const Forward run(program, trips);
    const std::vector<NodeId> nodes = nodes_of(paths, run);
    for (size_t call = 0; call < nodes.size(); ++call) {
      pairs.emplace(run.statements[call], nodes[call]);
    }
    if (pairs.size() != statements || paths.graph.size() != statements) {
      return absl::StrCat("at ", trips, " passes:", show(run, nodes));
    }
    if (trips > 1 && merge({}, run.trace, true).graph.size() != statements) {
      return absl::StrCat("recorded at ", trips,
                          " passes:", show(run, nodes_of(merge({}, run.trace, true), run)));
    }
  }
  return "";
}

TEST(Folding, LeavesStraightCodeAlone) { check({}, statements_are_nodes); }
TEST(Folding, OfMarkedLoops) { check({.loops = 1, .marked = true}, statements_are_nodes); }
TEST(Folding, OfNestedMarkedLoops) { check({.loops = 2, .marked = true}, statements_are_nodes); }
TEST(Folding, OfMarkedLoopsThatEndInMidPass) {
  check({.loops = 1, .marked = true, .rotated = true}, statements_are_nodes);
}
TEST(Folding, OfUnmarkedLoops) { check({.loops = 1, .scoped = true}, statements_are_nodes); }
TEST(Folding, OfNestedUnmarkedLoops) { check({.loops = 2, .scoped = true}, statements_are_nodes); }

/// Where a loop's bounds are open to interpretation, its first and last passes may be nodes of
/// their own.
std::string size_ignores_trips(const Program& program, uint32_t /*seed*/) {
  const Forward recorded(program, 4);
  const Forward longer(program, 7);
  const Paths paths = merge({}, recorded.trace, true);
  const Paths longer_paths = merge({}, longer.trace, true);
  if (paths.graph.size() != longer_paths.graph.size()) {
    return "at 4 passes" + show(recorded, nodes_of(paths, recorded)) + "; at 7" +
           show(longer, nodes_of(longer_paths, longer));
  }
  return takes_recorded_steps(paths, longer)
             ? ""
             : "7 passes left the path:" + show(longer, nodes_of(paths, longer));
}

TEST(Folding, OfUnmarkedLoopsAmongCallsOfTheSameNames) { check({.loops = 2}, size_ignores_trips); }
TEST(Folding, OfUnmarkedLoopsThatEndInMidPass) {
  check({.loops = 1, .rotated = true}, size_ignores_trips);
}

TEST(Folding, KeepsOneModuleOnIndependentInputsApart) {
  check({}, [](Program program, uint32_t seed) -> std::string {
    const Program module(program.begin() + 2, program.end() - 1);
    Program repeated;
    for (uint32_t use = 0; use < 2 + seed % 3; ++use) {
      for (Statement edge : {program[0], program[1]}) {
        edge.op = "select";
        edge.weight = kNoWeight;
        repeated.push_back(edge);
      }
      repeated.insert(repeated.end(), module.begin(), module.end());
    }
    const Forward run(repeated, 0);
    const Paths paths = merge({}, run.trace, true);
    return paths.graph.size() == run.statements.size() ? "" : show(run, nodes_of(paths, run));
  });
}

/// A call's predecessor, name and inputs, by the statements behind them.
std::vector<uint64_t> appearance(const Forward& run, size_t call) {
  const detail::TracedCall& traced = run.trace.calls[call];
  std::vector<uint64_t> parts = {traced.key, traced.anchor};
  parts.push_back(call == 0 ? -1 : run.statements[call - 1]);
  for (const detail::TracedInput& input : traced.inputs) {
    parts.push_back(input.producer.is_node() ? run.statements[input.producer.node] : -1);
  }
  return parts;
}

/// Two statements have the same history, name and inputs, which makes them one node by definition.
bool diverge_invisibly(const Forward& one, const Forward& other) {
  for (size_t ours = 0; ours < one.statements.size(); ++ours) {
    for (size_t theirs = 0; theirs < other.statements.size(); ++theirs) {
      if (one.statements[ours] != other.statements[theirs] &&
          appearance(one, ours) == appearance(other, theirs)) {
        return true;
      }
    }
  }
  return false;
}

constexpr uint32_t kBranchingPrograms = 4000;

/// With a hook on any one node, another path runs it on just its statement, or reports that it
/// cannot tell.
std::string hooks_are_right_or_reported(const Program& program, uint32_t seed) {
  const Forward recorded(program, 0, seed);
  const Forward run(program, 0, seed + kBranchingPrograms);
  if (diverge_invisibly(recorded, run)) {
    return "";
  }
  const Paths paths = merge({}, recorded.trace, false);
  const std::vector<NodeId> own = nodes_of(paths, recorded);
  for (size_t hooked = 0; hooked < own.size(); ++hooked) {
    std::vector<bool> guarded(paths.graph.size());
    guarded[own[hooked]] = true;
    const int statement = recorded.statements[hooked];
    Matcher matcher(paths, {&guarded});
    const std::vector<Match> matches = follow(matcher, run.trace);
    bool reported = matcher.unresolved_doubt().has_value();
    bool right = true;
    for (size_t call = 0; call < matches.size(); ++call) {
      const bool fires = matches[call].node == own[hooked];
      reported = reported || (fires && matches[call].displaced >= 0);
      // Two calls that never run together may as well be one statement.
      const bool stands_in = !std::ranges::contains(run.statements, statement) &&
                             !std::ranges::contains(recorded.statements, run.statements[call]);
      right = right && (stands_in || fires == (run.statements[call] == statement));
    }
    if (!right && !reported) {
      return absl::StrCat("hook on #", statement, "; recorded", show(recorded, own), "; ran",
                          show(run, nodes_of(matches)));
    }
  }
  return "";
}

TEST(UnrecordedPaths, NeverMisplaceAHookInSilence) {
  check({.branches = true}, hooks_are_right_or_reported, kBranchingPrograms);
}

TEST(UnrecordedPaths, NeverMisplaceAHookAmongTwinsThatComeOutOfOrder) {
  // In each, a call of a new branch resembles a node of a skipped one, and so seems to confirm a
  // wrong choice for its neighbours.
  for (const uint32_t seed : {1292, 1305, 1880, 2455, 22974, 252446, 302876, 407344, 410358, 417492,
                              717940, 882243, 977369}) {
    const Program program = Generator(seed, {.branches = true}).program();
    EXPECT_EQ(hooks_are_right_or_reported(program, seed), "") << show(program);
  }
}

}  // namespace
}  // namespace netfold::test
