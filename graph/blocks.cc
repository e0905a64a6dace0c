#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <netfold/graph/blocks.h>
#include <netfold/graph/detail/call_classes.h>

#include <algorithm>
#include <ranges>
#include <utility>

namespace netfold {
namespace {

using Nodes = std::vector<NodeId>;

constexpr int kLayersInARow = 3;
/// Heads that branch off heads are told apart to this depth, which keeps the time linear.
constexpr int kMaxNesting = 32;
constexpr int32_t kNoBlock = -1;

/// A product with a buffer, as for rotary positions, is none.
bool is_layer(const Node& node) {
  return std::ranges::any_of(node.ports,
                             [](const Port& port) { return port.channel_axis && port.parameter; });
}

bool is_boundary(const Node& node) {
  return node.metatype == Metatype::kInput || node.metatype == Metatype::kOutput;
}

class BlockFinder {
 public:
  explicit BlockFinder(const Graph& graph)
      : graph_(graph),
        feeds_(graph.size()),
        main_(graph.size()),
        position_(graph.size(), -1),
        block_of_(graph.size(), kNoBlock) {}

  std::vector<Block> run() {
    collect_feeds();
    find_main_path();
    Nodes nodes;
    std::ranges::copy_if(graph_.order(), std::back_inserter(nodes),
                         [&](NodeId id) { return main_[id] && !is_boundary(graph_[id]); });
    divide(nodes, 0);
    attach_the_rest();
    return describe();
  }

 private:
  /// The edges that exist in eval mode. There, dropout hands its input on and feeds nothing.
  void collect_feeds() {
    for (const Node& node : graph_.nodes()) {
      for (const Edge& edge : node.edges) {
        const Node& producer = graph_[edge.producer];
        const bool bypassed = producer.metatype == Metatype::kDropout &&
                              std::ranges::count(node.edges, edge.port, &Edge::port) > 1;
        if (node.runs_in_eval && producer.runs_in_eval && !bypassed) {
          feeds_[node.id].push_back(&edge);
        }
      }
    }
  }

  bool is_mask(NodeId reader, const Edge& edge) const {
    return graph_[reader].metatype == Metatype::kAttention &&
           !graph_[reader].ports[edge.port].operand;
  }

  /// The main path comes from a layer or a floating-point input, and goes on to a result.
  void find_main_path() {
    std::vector<bool> is_read(graph_.size());
    for (const NodeId id : graph_.order()) {
      const Node& node = graph_[id];
      const bool makes_weight = !node.outputs.empty() && node.outputs[0].weight != kNoWeight;
      main_[id] = (is_layer(node) && node.runs_in_eval && !makes_weight) ||
                  (node.metatype == Metatype::kInput && node.outputs[0].floating);
      for (const Edge* edge : feeds_[id]) {
        main_[id] = main_[id] || main_[edge->producer];
        is_read[edge->producer] = true;
      }
    }
    std::vector<bool> needed(graph_.size());
    for (const NodeId id : graph_.order() | std::views::reverse) {
      const Metatype type = graph_[id].metatype;
      needed[id] = needed[id] ||
                   (!is_read[id] && !is_transparent(type) && type != Metatype::kQuery) ||
                   (graph_[id].in_loop && !is_transparent(type));
      main_[id] = main_[id] && needed[id];
      for (const Edge* edge : feeds_[id]) {
        needed[edge->producer] = needed[edge->producer] || (needed[id] && !is_mask(id, *edge));
      }
    }
  }

  /// Calls `visit(from, to, edge)` with the positions in `nodes` of each main edge that ends there.
  /// `from` is -1 for a producer outside.
  template <typename Visit>
  void for_each_edge(std::span<const NodeId> nodes, const Visit& visit) {
    for (int32_t at = 0; std::cmp_less(at, nodes.size()); ++at) {
      position_[nodes[at]] = at;
    }
    for (const NodeId id : nodes) {
      for (const Edge* edge : feeds_[id]) {
        if (main_[edge->producer] && !is_mask(id, *edge)) {
          visit(position_[edge->producer], position_[id], *edge);
        }
      }
    }
    std::ranges::for_each(nodes, [&](NodeId id) { position_[id] = -1; });
  }

  /// Cuts `nodes` after each one that no edge passes by.
  void divide(std::span<const NodeId> nodes, int nesting) {
    std::vector<int32_t> passing(nodes.size() + 1);
    for_each_edge(nodes, [&](int32_t from, int32_t to, const Edge& edge) {
      // A carried edge holds its loop together, and a second output is a fork already.
      const int32_t first = from >= to ? to : from + (edge.output > 0 && from >= 0 ? 0 : 1);
      ++passing[first];
      --passing[std::max(from, to)];
    });
    open_layers_ = 0;
    const int32_t first_block = blocks_;
    Nodes waiting;
    size_t begin = 0;
    int32_t open = 0;
    for (size_t at = 0; at < nodes.size(); ++at) {
      open += passing[at];
      if (open == 0) {
        add_segment(nodes.subspan(begin, at + 1 - begin), waiting, first_block, nesting);
        begin = at + 1;
      }
    }
  }

  /// The parts of a segment that share no edge: heads on one input.
  std::vector<Nodes> components(std::span<const NodeId> nodes) {
    detail::CallClasses classes(nodes.size());
    for_each_edge(nodes, [&](int32_t from, int32_t to, const Edge& /*edge*/) {
      classes.unite(from < 0 ? to : from, to);
    });
    absl::flat_hash_map<int32_t, size_t> numbers;
    std::vector<Nodes> parts;
    for (int32_t at = 0; std::cmp_less(at, nodes.size()); ++at) {
      const size_t number = numbers.try_emplace(classes.root(at), parts.size()).first->second;
      parts.resize(numbers.size());
      parts[number].push_back(nodes[at]);
    }
    return parts;
  }

  /// The block that the segment's first node reads from, or kNoBlock.
  int32_t block_before(NodeId first) const {
    int32_t block = kNoBlock;
    for (const Edge* edge : feeds_[first]) {
      block = std::max(block, block_of_[edge->producer]);
    }
    return block;
  }

  /// `waiting` holds operators that came before any layer; they join `first_block`.
  void add_segment(std::span<const NodeId> nodes, Nodes& waiting, int32_t first_block,
                   int nesting) {
    if (nodes.size() > 1 && nesting < kMaxNesting) {
      if (const std::vector<Nodes> parts = components(nodes); parts.size() > 1) {
        std::ranges::for_each(parts, [&](const Nodes& part) { divide(part, nesting + 1); });
        open_layers_ = 0;
        return;
      }
    }
    const bool has_layer =
        std::ranges::any_of(nodes, [&](NodeId id) { return is_layer(graph_[id]); });
    int32_t block = block_before(nodes[0]);
    if (has_layer) {
      const bool plain = nodes.size() == 1;
      const bool continues =
          plain && block == blocks_ - 1 && open_layers_ > 0 && open_layers_ < kLayersInARow;
      block = continues ? block : blocks_++;
      open_layers_ = continues ? open_layers_ + 1 : static_cast<int>(plain);
    } else if (block < first_block) {
      block = kNoBlock;  // It opens a head, and so is not the trunk's last node.
    }
    waiting.insert(waiting.end(), nodes.begin(), nodes.end());
    if (block != kNoBlock) {
      std::ranges::for_each(std::exchange(waiting, {}), [&](NodeId id) { block_of_[id] = block; });
    }
  }

  /// Weights' transforms, masks and the like go with their first reader, or else with what they
  /// read.
  void attach_the_rest() {
    for (const NodeId id : graph_.order() | std::views::reverse) {
      const Node& node = graph_[id];
      const bool weighted = std::ranges::any_of(
          node.ports, [](const Port& port) { return port.weight != kNoWeight; });
      if (block_of_[id] == kNoBlock && node.runs_in_eval && weighted && !is_boundary(node)) {
        // A weight's cast that changes nothing has no reader, and is not worth a block.
        const int32_t first = is_transparent(node.metatype) && blocks_ > 0 ? 0 : kNoBlock;
        const int32_t near = std::max(block_before(id), first);
        block_of_[id] = near != kNoBlock ? near : blocks_++;
      }
      for (const Edge* edge : feeds_[id]) {
        int32_t& block = block_of_[edge->producer];
        const bool movable =
            !is_boundary(graph_[edge->producer]) && (!main_[edge->producer] || block == kNoBlock);
        if (movable && block_of_[id] != kNoBlock && (block == kNoBlock || block_of_[id] < block)) {
          block = block_of_[id];
        }
      }
    }
  }

  std::vector<Block> describe() const {
    std::vector<Block> blocks(blocks_);
    std::vector<bool> ends_on_main_path(blocks_);
    absl::flat_hash_set<std::pair<int32_t, NodeId>> listed;
    for (const NodeId id : graph_.order()) {
      const int32_t number = block_of_[id];
      if (number == kNoBlock) {
        continue;
      }
      Block& block = blocks[number];
      block.nodes.push_back(graph_[id].address);
      if (main_[id] || !ends_on_main_path[number]) {
        block.output = graph_[id].address;
        ends_on_main_path[number] = main_[id];
      }
      for (const Edge* edge : feeds_[id]) {
        if (block_of_[edge->producer] != number && listed.emplace(number, edge->producer).second) {
          block.inputs.push_back(graph_[edge->producer].address);
        }
      }
    }
    return blocks;
  }

  const Graph& graph_;
  std::vector<std::vector<const Edge*>> feeds_;
  std::vector<bool> main_;
  /// Scratch for for_each_edge.
  std::vector<int32_t> position_;
  std::vector<int32_t> block_of_;
  int32_t blocks_ = 0;
  /// The layers in the newest block, if that is a row; otherwise 0.
  int open_layers_ = 0;
};

}  // namespace

std::vector<Block> find_blocks(const Graph& graph) { return BlockFinder(graph).run(); }

}  // namespace netfold
