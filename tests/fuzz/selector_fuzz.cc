#include <netfold/graph/selector.h>

#include "fuzz/sample_graph.h"
#include "fuzz/target.h"

namespace netfold::fuzz {

std::vector<std::string> seeds() {
  return {"layer1.0",
          "layer?.*.größe",
          "Net/Sequential[layer1]/Block[2]",
          "*/NNCFConv2d[conv]/conv2d_0",
          "*/__iadd___0",
          R"({re}(?i)block\[[0-1]\]/(relu|\pL{2,4})_\d+$)"};
}

void consume(std::string_view input) {
  static const Graph graph = sample_graph();
  const Selector selector{std::string(input)};
  for (const Node& node : graph.nodes()) {
    expect(!selector.covers(node.scope.parent()) || selector.covers(node),
           "a selector covers everything below what it names");
  }
  selector.require_match(graph.nodes(), {}, "fuzz", "selector");
}

}  // namespace netfold::fuzz
