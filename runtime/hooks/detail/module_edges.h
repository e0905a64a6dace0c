#pragma once

#include <netfold/graph/graph.h>

#include <span>

namespace netfold::detail {

/// An input port or an output of a node.
struct Place {
  NodeId node = 0;
  int32_t index = 0;
  bool is_port = false;
  /// Equal for the ports that read the same tensor.
  uint64_t tensor = 0;
};

/// Where the activations that a module is given, or that it returns, can be caught. `paths` are the
/// module's scopes. Throws an Error if a port reads such a tensor on some paths only.
std::vector<Place> module_inputs(const Graph& graph, std::span<const Scope> paths);
std::vector<Place> module_outputs(const Graph& graph, std::span<const Scope> paths);

}  // namespace netfold::detail
