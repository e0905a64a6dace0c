#include <absl/container/flat_hash_map.h>
#include <netfold/graph/error.h>
#include <netfold/graph/graph.h>

#include <boost/graph/compressed_sparse_row_graph.hpp>
#include <boost/graph/depth_first_search.hpp>
#include <boost/graph/filtered_graph.hpp>
#include <boost/range/iterator_range.hpp>
#include <queue>

namespace netfold {
namespace {

/// Vertices are node ids; each edge points at its description in the consumer.
using Adjacency = boost::compressed_sparse_row_graph<boost::directedS, boost::no_property, Edge*>;

Adjacency connect(std::vector<Node>& nodes) {
  std::vector<std::pair<size_t, size_t>> ends;
  std::vector<Edge*> edges;
  for (Node& node : nodes) {
    node.inputs.clear();
    for (Edge& edge : node.edges) {
      node.inputs.push_back(nodes.at(edge.producer).address);
      ends.emplace_back(edge.producer, node.id);
      edges.push_back(&edge);
    }
  }
  return {boost::edges_are_unsorted_multi_pass, ends.begin(), ends.end(), edges.begin(),
          nodes.size()};
}

struct NotCarried {
  const Adjacency* adjacency = nullptr;
  bool operator()(const Adjacency::edge_descriptor& edge) const {
    return !(*adjacency)[edge]->carried;
  }
};

struct CollectBackEdges : boost::default_dfs_visitor {
  std::vector<Edge*>* found = nullptr;
  template <typename Forward>
  void back_edge(const Adjacency::edge_descriptor& edge, const Forward& graph) const {
    found->push_back(graph[edge]);
  }
};

/// Paths that run the same layers in different orders close cycles that no single pass shows.
void break_cycles(const Adjacency& adjacency) {
  std::vector<Edge*> closing;
  CollectBackEdges visitor;
  visitor.found = &closing;
  boost::depth_first_search(boost::make_filtered_graph(adjacency, NotCarried{&adjacency}),
                            boost::visitor(visitor));
  for (Edge* edge : closing) {
    edge->carried = true;
  }
}

std::vector<NodeId> sort_nodes(const std::vector<Node>& nodes, const Adjacency& adjacency) {
  std::vector<int64_t> waiting(nodes.size());
  std::priority_queue<NodeId, std::vector<NodeId>, std::greater<>> ready;
  for (const Node& node : nodes) {
    waiting[node.id] = std::ranges::count(node.edges, false, &Edge::carried);
    if (waiting[node.id] == 0) {
      ready.push(node.id);
    }
  }
  std::vector<NodeId> order;
  order.reserve(nodes.size());
  while (!ready.empty()) {
    order.push_back(ready.top());
    ready.pop();
    for (const auto& edge :
         boost::make_iterator_range(out_edges(static_cast<size_t>(order.back()), adjacency))) {
      const auto consumer = static_cast<NodeId>(target(edge, adjacency));
      if (!adjacency[edge]->carried && --waiting[consumer] == 0) {
        ready.push(consumer);
      }
    }
  }
  return order;
}

}  // namespace

struct Graph::Impl {
  std::vector<Node> nodes;
  Adjacency adjacency;
  std::vector<NodeId> order;
  absl::flat_hash_map<std::string_view, NodeId> by_address;
};

Graph::Graph() : impl_(std::make_shared<Impl>()) {}

Graph::Graph(std::vector<Node> nodes) {
  auto impl = std::make_shared<Impl>();
  impl->nodes = std::move(nodes);
  impl->adjacency = connect(impl->nodes);
  impl->order = sort_nodes(impl->nodes, impl->adjacency);
  if (impl->order.size() < impl->nodes.size()) {
    break_cycles(impl->adjacency);
    impl->order = sort_nodes(impl->nodes, impl->adjacency);
  }
  impl->by_address.reserve(impl->nodes.size());
  for (const Node& node : impl->nodes) {
    impl->by_address.emplace(node.address, node.id);
  }
  impl_ = std::move(impl);
}

const std::vector<Node>& Graph::nodes() const { return impl_->nodes; }

size_t Graph::edge_count() const { return num_edges(impl_->adjacency); }

const Node* Graph::find(std::string_view address) const {
  const auto found = impl_->by_address.find(address);
  return found == impl_->by_address.end() ? nullptr : &(*this)[found->second];
}

const Node& Graph::at(std::string_view address) const {
  if (const Node* node = find(address)) {
    return *node;
  }
  std::vector<std::string> addresses;
  addresses.reserve(size());
  for (const Node& node : nodes()) {
    addresses.push_back(node.address);
  }
  throw Error("Graph", "no node has the address \"" + std::string(address) + "\"." +
                           nearest_names(address, std::move(addresses)));
}

std::vector<Use> Graph::uses(NodeId id) const {
  const Adjacency& adjacency = impl_->adjacency;
  std::vector<Use> uses;
  for (const auto& edge :
       boost::make_iterator_range(out_edges(static_cast<size_t>(id), adjacency))) {
    uses.push_back({impl_->nodes[target(edge, adjacency)], *adjacency[edge]});
  }
  return uses;
}

std::span<const NodeId> Graph::order() const { return impl_->order; }

}  // namespace netfold
