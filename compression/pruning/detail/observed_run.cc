#include <ATen/ops/cat.h>
#include <c10/util/accumulate.h>
#include <netfold/compression/pruning/detail/observed_run.h>
#include <netfold/runtime/detail/dry_run.h>

namespace netfold::detail {
namespace {

void record_training(const Network& net) {
  for (const Example& example : net.examples()) {
    for (const bool doubled : {false, true}) {
      try {
        // A forward in train mode records by itself, until one has.
        RunObserver().run(net, example, {.training = true, .bare = true, .doubled = doubled});
        return;
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
        // A batch norm refuses one sample; a detector wants targets.
      }
    }
  }
}

/// A number for each sample, made from nothing else, as stochastic depth draws them.
bool is_noise(const Graph& graph, const Node& node) {
  const Shape& shape = node.outputs.empty() ? Shape() : node.outputs[0].shape;
  if (shape.size() < 2 || c10::multiply_integers(shape) != shape[0] || node.in_loop) {
    return false;
  }
  return node.metatype == Metatype::kFactory ||
         (is_a(node.metatype, Metatype::kPointwise) && node.edges.size() == 1 &&
          !node.edges[0].carried && std::ranges::count(node.ports, true, &Port::present) == 1 &&
          is_noise(graph, graph[node.edges[0].producer]));
}

std::pair<NodeId, int32_t> source_of(const Graph& graph, const Edge* edge) {
  while (const Edge* earlier = edge->carried ? nullptr : passed_on(graph, graph[edge->producer])) {
    edge = earlier;
  }
  return {edge->producer, edge->output};
}

bool may_differ(const Graph& graph, const Node& node) {
  const auto has_axes = [](const TensorSpec& spec) { return !spec.shape.empty(); };
  if (!node.runs_in_eval && passed_on(graph, node) == nullptr && !is_noise(graph, node) &&
      (std::ranges::any_of(node.ports, has_axes) || std::ranges::any_of(node.outputs, has_axes))) {
    return true;
  }
  std::map<int32_t, std::pair<NodeId, int32_t>> sources;
  return std::ranges::any_of(node.edges, [&](const Edge& edge) {
    const auto source = source_of(graph, &edge);
    return sources.emplace(edge.port, source).first->second != source;
  });
}

}  // namespace

const Edge* passed_on(const Graph& graph, const Node& node) {
  const bool copies =
      node.edges.size() == 1 && (node.metatype == Metatype::kDropout ||
                                 node.metatype == Metatype::kCast || node.op == "contiguous");
  const bool scales = node.op == "mul" && node.edges.size() == 2 && !node.runs_in_eval &&
                      node.edges[0].port == 0 && node.edges[1].port == 1 &&
                      is_noise(graph, graph[node.edges[1].producer]);
  return copies || scales ? node.edges.data() : nullptr;
}

void RunObserver::run(const Network& net, const Example& example, const RunOptions& options) {
  options_ = options;
  outputs_.clear();
  Session session{.tracer = net.tracer(), .bare = options.bare};
  session.observer = this;
  session.gradients = options.gradients;
  dry_run(*net.model(), session, example, options.training);
}

at::Tensor RunObserver::input(const at::Tensor& tensor) {
  const bool one_sample = !shape_of(tensor).empty() && tensor.size(0) == 1;
  return options_.doubled && one_sample ? at::cat({tensor, tensor}) : tensor;
}

bool training_differs(const Network& net) {
  if (!net.tracer()->snapshot()->training_recorded) {
    record_training(net);
  }
  const Graph graph = net.graph();
  return net.tracer()->snapshot()->training_recorded &&
         std::ranges::any_of(graph.nodes(),
                             [&](const Node& node) { return may_differ(graph, node); });
}

}  // namespace netfold::detail
