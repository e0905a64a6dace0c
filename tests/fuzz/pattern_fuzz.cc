#include <netfold/graph/pattern.h>

#include <algorithm>

#include "fuzz/sample_graph.h"
#include "fuzz/target.h"

namespace netfold::fuzz {

std::vector<std::string> seeds() {
  return {"convolution batch_norm? (relu | op:gelu)",
          "activation [convolution _, convolution?] add", "[[_ _, _] add relu, _{even}, _?] cat",
          "_? _? (_ | _ _)? _{even}"};
}

void consume(std::string_view input) {
  static const Graph graph = sample_graph();
  const Pattern pattern(input, {{"even", [](const Node& node) { return node.id % 2 == 0; }}});
  for (const bool fusable : {false, true}) {
    for (const PatternMatch& match : pattern.find(graph, {.fusable = fusable})) {
      expect(!match.nodes.empty() &&
                 std::ranges::adjacent_find(match.nodes, std::greater_equal()) == match.nodes.end(),
             "a match lists its nodes once each, in order");
    }
  }
}

}  // namespace netfold::fuzz
