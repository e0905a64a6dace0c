#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <netfold/graph/detail/dot.h>
#include <netfold/graph/graph.h>

#include <nlohmann/json.hpp>

namespace netfold {

std::string Graph::to_dot() const {
  std::string dot = "digraph netfold {\n  node [shape=box];\n";
  for (const Node& node : nodes()) {
    absl::StrAppend(&dot, "  n", node.id, " [label=\"", detail::dot_escaped(node.address), "\"",
                    node.in_loop ? ", peripheries=2" : "", "];\n");
    for (const Edge& edge : node.edges) {
      absl::StrAppend(&dot, "  n", edge.producer, " -> n", node.id, " [label=\"",
                      absl::StrJoin(edge.shape, "x"), "\"",
                      edge.carried ? ", style=dashed, constraint=false" : "", "];\n");
    }
  }
  return dot + "}\n";
}

std::string Graph::to_json() const {
  using Json = nlohmann::ordered_json;
  Json json = {{"nodes", Json::array()}, {"edges", Json::array()}};
  for (const Node& node : nodes()) {
    json["nodes"].push_back({{"id", node.id},
                             {"address", node.address},
                             {"op", node.op},
                             {"scope", node.scope.str()},
                             {"module", node.scope.path()},
                             {"metatype", to_string(node.metatype)},
                             {"calls", node.calls},
                             {"in_loop", node.in_loop},
                             {"macs", node.work.macs},
                             {"pointwise_flops", node.work.pointwise_flops}});
    for (const Edge& edge : node.edges) {
      json["edges"].push_back({{"from", edge.producer},
                               {"output", edge.output},
                               {"to", node.id},
                               {"port", edge.port},
                               {"shape", edge.shape},
                               {"dtype", edge.dtype},
                               {"carried", edge.carried}});
    }
  }
  return json.dump(1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace netfold
