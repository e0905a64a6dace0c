#include <netfold/runtime/detail/compressed_graph.h>

namespace netfold::detail {
namespace {

class Splicer {
 public:
  explicit Splicer(const Snapshot& snapshot)
      : graph_(snapshot.paths->graph), plan_(*snapshot.plan), nodes_(graph_.nodes()) {}

  Graph run() && {
    for (const Node& node : graph_.nodes()) {
      if (plan_.guarded[node.id]) {
        splice_outputs(node);
      }
    }
    for (const Node& node : graph_.nodes()) {
      splice_ports(node);
    }
    return Graph(std::move(nodes_));
  }

 private:
  /// Adds the chain's nodes after `feed`, and returns the edges that leave the last. Ports that
  /// share a hook and a tensor share the node.
  std::vector<Edge> append(const Chain& chain, const Node& host, const TensorSpec& spec,
                           std::vector<Edge> feed) {
    for (const Site* site : chain) {
      const uint64_t from = feed.empty() ? spec.weight : mix(feed[0].producer, feed[0].output);
      const auto [found, first] = shared_.try_emplace(mix(site->index, from), nodes_.size());
      if (first) {
        Node& node = nodes_.emplace_back();
        node.id = found->second;
        node.op = site->name;
        node.scope = host.scope;
        node.address = make_address(host.scope, node.op,
                                    counts_[mix(host.scope.hash(), hash_text(node.op))]++);
        node.ports = {Port{spec, true}};
        node.outputs = {spec};
        node.calls = host.calls;
        node.in_loop = host.in_loop;
        node.runs_in_eval = host.runs_in_eval;
        node.runs_in_training = host.runs_in_training;
        node.edges = std::move(feed);
        std::ranges::for_each(node.edges, [](Edge& edge) { edge.port = 0; });
      }
      feed = {{found->second, 0, 0, spec.shape, spec.dtype}};
    }
    return feed;
  }

  void splice_outputs(const Node& node) {
    const std::vector<Chain>& chains = plan_.nodes[node.id].post;
    for (int32_t output = 0; std::cmp_less(output, chains.size()); ++output) {
      const TensorSpec& spec = node.outputs[output];
      const Edge last =
          append(chains[output], node, spec, {{node.id, output, 0, spec.shape, spec.dtype}})[0];
      replaced_[{node.id, output}] = {last.producer, last.output};
    }
  }

  void splice_ports(const Node& node) {
    std::vector<std::vector<Edge>> feeds(node.ports.size());
    for (Edge edge : node.edges) {
      if (const auto found = replaced_.find({edge.producer, edge.output});
          found != replaced_.end()) {
        std::tie(edge.producer, edge.output) = found->second;
      }
      feeds[edge.port].push_back(std::move(edge));
    }
    std::vector<Edge> edges;
    for (int32_t index = 0; std::cmp_less(index, feeds.size()); ++index) {
      const Port& port = node.ports[index];
      std::vector<Edge>& feed = feeds[index];
      if (feed.empty() && port.weight != kNoWeight && !plan_.weights.empty() && !port.written) {
        feed = append(plan_.weights[port.weight], node, port, {});
      }
      if (plan_.guarded[node.id] && std::cmp_less(index, plan_.nodes[node.id].pre.size())) {
        feed = append(plan_.nodes[node.id].pre[index], node, port, std::move(feed));
      }
      for (Edge& edge : feed) {
        edge.port = index;
        edges.push_back(std::move(edge));
      }
    }
    nodes_[node.id].edges = std::move(edges);
  }

  const Graph& graph_;
  const HookPlan& plan_;
  std::vector<Node> nodes_;
  absl::flat_hash_map<uint64_t, NodeId> shared_;
  absl::flat_hash_map<uint64_t, int64_t> counts_;
  absl::flat_hash_map<std::pair<NodeId, int32_t>, std::pair<NodeId, int32_t>> replaced_;
};

}  // namespace

Graph compressed_graph(const Snapshot& snapshot) { return Splicer(snapshot).run(); }

}  // namespace netfold::detail
