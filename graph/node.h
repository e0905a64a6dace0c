#pragma once

#include <netfold/graph/metatype.h>
#include <netfold/graph/scope.h>
#include <netfold/graph/work.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace netfold {

/// A node's position in Graph::nodes(). It stays the same when more paths are recorded.
using NodeId = int32_t;
/// Names one parameter or buffer of a model, however many modules hold it.
using WeightId = int32_t;
inline constexpr WeightId kNoWeight = -1;

using Shape = std::vector<int64_t>;

/// A tensor as it was first recorded.
struct TensorSpec {
  Shape shape;
  /// As PyTorch spells it: "float32".
  std::string dtype;
  bool floating = false;
  /// The parameter or buffer that it is computed from, if no activation went into it.
  WeightId weight = kNoWeight;
  /// A later operator writes into its storage.
  bool overwritten = false;
};

/// One tensor argument of a node. Ports count the schema's tensor arguments in order, with lists
/// flattened; the elements of a list that come from the passes of one loop share a port.
struct Port : TensorSpec {
  /// False for None, a plain number, and a tensor of which only the shape or dtype is read.
  bool present = false;
  /// The operator writes into it.
  bool written = false;
  /// An integer runtime takes it in quantized form.
  bool operand = false;
  /// The axis of output channels, where it is the operator's weight.
  std::optional<int64_t> channel_axis;
  /// Its weight is a parameter, and not a buffer.
  bool parameter = false;
};

/// Where the tensor at one port comes from. A port has several edges if paths or passes differ.
struct Edge {
  NodeId producer = 0;
  int32_t output = 0;
  int32_t port = 0;
  Shape shape;
  std::string dtype;
  /// It comes from an earlier pass of a loop. Without such edges the graph is acyclic.
  bool carried = false;
  /// Depth of the innermost module call that holds both ends: the edge leaves and enters every
  /// module that is deeper.
  int shared_depth = 0;
};

/// One operator call of the model, for all the paths and loop passes that make it.
struct Node {
  NodeId id = 0;
  /// A label fixed when the node is recorded: `Net/Conv2d[stem]/conv2d_0`.
  std::string address;
  std::string op;
  Scope scope;
  Metatype metatype = Metatype::kUnknown;
  /// The producers' addresses, one for each of `edges`.
  std::vector<std::string> inputs;
  std::vector<Edge> edges;
  std::vector<Port> ports;
  std::vector<TensorSpec> outputs;
  /// How often it ran in the first example that reached it.
  int64_t calls = 0;
  /// The work of all its calls for the model's first example, in eval mode.
  Work work;
  /// That example reached it, and the operator table has no formula for it.
  bool uncounted = false;
  bool in_loop = false;
  bool runs_in_eval = false;
  bool runs_in_training = false;
};

}  // namespace netfold
