#pragma once

#include <netfold/graph/graph.h>

namespace netfold::fuzz {

/// Three residual blocks with a view in each, and a concatenation of all three.
inline Graph sample_graph() {
  std::vector<Node> nodes;
  const auto add = [&](const Scope& scope, const std::string& op, Metatype type,
                       const std::vector<NodeId>& inputs) {
    const auto id = static_cast<NodeId>(nodes.size());
    Node& node = nodes.emplace_back(Node{id, make_address(scope, op, 0), op, scope, type});
    node.outputs.resize(1);
    for (const NodeId input : inputs) {
      node.edges.push_back({input, 0, static_cast<int32_t>(node.ports.size())});
      node.ports.emplace_back().present = true;
    }
    return id;
  };
  const Scope root = Scope().child("Net");
  std::vector<NodeId> results = {add(root, "input", Metatype::kInput, {})};
  for (const char* field : {"0", "1", "2"}) {
    const Scope block = root.child("Sequential", "layer1").child("Block", field);
    NodeId x = results.back();
    x = add(block.child("Conv2d", "conv"), "conv2d", Metatype::kConvolution, {x});
    x = add(block.child("BatchNorm2d", "größe"), "batch_norm", Metatype::kBatchNorm, {x});
    x = add(block, "reshape", Metatype::kView, {x});
    x = add(block, "add", Metatype::kAdd, {x, results.back()});
    results.push_back(add(block, "relu", Metatype::kActivation, {x}));
  }
  add(root, "cat", Metatype::kConcatenate, results);
  return Graph(std::move(nodes));
}

}  // namespace netfold::fuzz
