// The input's lines are an operator's name, then a class and a field for each module above it.
#include <absl/strings/str_split.h>
#include <netfold/graph/selector.h>

#include <nlohmann/json.hpp>

#include "fuzz/sample_graph.h"
#include "fuzz/target.h"

namespace netfold::fuzz {

std::vector<std::string> seeds() {
  return {
      "cat\nNet\n",
      "conv2d\n(anonymous namespace)::NetImpl<a::B>\n\n__torch__.___torch_mangle_3.Conv2d\nstem",
      "my::op_1\nNet\n\nModuleDict\na/b[*]?\nNNCFLinear\n\"größe\\\""};
}

void consume(std::string_view input) {
  const std::vector<std::string> lines = absl::StrSplit(std::string(input), '\n');
  Scope scope;
  for (size_t at = 1; at + 1 < lines.size(); at += 2) {
    const Scope child = scope.child(plain_class_name(lines[at]), lines[at + 1]);
    expect(scope.contains(child) && !child.contains(scope) && child.parent() == scope,
           "a scope lies below its parent");
    scope = child;
  }
  const std::string address = make_address(scope, lines[0], 0);
  const Graph graph({Node{0, address, lines[0], scope}});
  expect(graph.find(address) == &graph[0], "an address finds its node");
  expect(nlohmann::json::accept(graph.to_json()), "any name gives valid JSON");
  expect(!graph.to_dot().contains('\0'), "any name gives Graphviz text");
  expect(Selector(address).covers(graph[0]), "an address selects its node");

  static const Graph sample = sample_graph();
  if (sample.find(address) == nullptr && lines.size() == 1) {
    sample.at(input);
  }
}

}  // namespace netfold::fuzz
