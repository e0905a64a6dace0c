#include <ATen/ops/cat.h>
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

std::pair<NodeId, int32_t> behind_dropout(const Graph& graph, const Edge* edge) {
  while (graph[edge->producer].metatype == Metatype::kDropout &&
         graph[edge->producer].edges.size() == 1 && !edge->carried) {
    edge = graph[edge->producer].edges.data();
  }
  return {edge->producer, edge->output};
}

bool may_differ(const Graph& graph, const Node& node) {
  const auto has_axes = [](const TensorSpec& spec) { return !spec.shape.empty(); };
  if (!node.runs_in_eval && node.metatype != Metatype::kDropout &&
      (std::ranges::any_of(node.ports, has_axes) || std::ranges::any_of(node.outputs, has_axes))) {
    return true;
  }
  std::map<int32_t, std::pair<NodeId, int32_t>> sources;
  return std::ranges::any_of(node.edges, [&](const Edge& edge) {
    const auto source = behind_dropout(graph, &edge);
    return sources.emplace(edge.port, source).first->second != source;
  });
}

}  // namespace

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
