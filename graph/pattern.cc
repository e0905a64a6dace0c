#include <absl/container/btree_map.h>
#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <netfold/graph/detail/pattern_part.h>
#include <netfold/graph/pattern.h>

#include <algorithm>
#include <ranges>
#include <utility>

namespace netfold {
namespace {

using detail::PatternPart;
using Kind = PatternPart::Kind;
using Nodes = std::vector<NodeId>;

/// How many views, casts and dropouts in a row are looked through.
constexpr size_t kMaxLookedThrough = 64;

/// One way to match the end of a pattern. Matching goes backwards, where a node has few neighbours
/// however many read it. Ways that would go on alike are merged, so their number never multiplies.
struct Way {
  Nodes nodes;
  /// What comes before must be this node itself if `pinned`, and otherwise feed it. -1: nothing
  /// can.
  NodeId from = -1;
  bool pinned = false;
};
using Ways = std::vector<Way>;

void keep_longest(Ways& ways) {
  if (ways.size() < 2) {
    return;
  }
  absl::flat_hash_map<std::pair<NodeId, bool>, size_t> positions;
  Ways kept;
  for (Way& way : ways) {
    const auto [position, first] = positions.try_emplace({way.from, way.pinned}, kept.size());
    if (first) {
      kept.push_back(std::move(way));
    } else if (way.nodes.size() > kept[position->second].nodes.size()) {
      kept[position->second] = std::move(way);
    }
  }
  ways = std::move(kept);
}

/// Gives each branch an input of its own, by augmenting paths.
class Assignment {
 public:
  struct Option {
    size_t branch;
    NodeId input;
    const Way* way;
  };

  explicit Assignment(const std::vector<Option>& options) : options_(options) {}

  std::optional<Nodes> solve(size_t branches) {
    for (size_t branch = 0; branch < branches; ++branch) {
      tried_.clear();
      if (!place(branch)) {
        return std::nullopt;
      }
    }
    Nodes nodes;
    for (const auto& [input, option] : taken_) {
      nodes.insert(nodes.end(), option->way->nodes.begin(), option->way->nodes.end());
    }
    return nodes;
  }

 private:
  bool place(size_t branch) {
    return std::ranges::any_of(options_, [&](const Option& option) {
      if (option.branch != branch || !tried_.insert(option.input).second) {
        return false;
      }
      const auto holder = taken_.find(option.input);
      if (holder != taken_.end() && !place(holder->second->branch)) {
        return false;
      }
      taken_[option.input] = &option;
      return true;
    });
  }

  const std::vector<Option>& options_;
  absl::btree_map<NodeId, const Option*> taken_;
  absl::flat_hash_set<NodeId> tried_;
};

class Finder {
 public:
  Finder(const Graph& graph, MatchOptions options) : graph_(graph), options_(options) {
    // Readers are counted through views, and a view that nothing reads is none.
    readers_.resize(options.fusable ? graph.size() : 0);
    for (const NodeId id : graph.order().first(readers_.size()) | std::views::reverse) {
      for (const Use& use : graph.uses(id)) {
        const NodeId reader = is_transparent(use.node.metatype) && !use.edge.carried
                                  ? readers_[use.node.id].value_or(kNone)
                                  : use.node.id;
        if (reader != kNone) {
          readers_[id] = readers_[id].value_or(reader) == reader ? reader : kSeveral;
        }
      }
    }
  }

  Nodes longest_at(const PatternPart& pattern, NodeId end) {
    end_ = end;
    Nodes longest;
    for (Way& way : step(pattern, {{{}, end, true}})) {
      std::ranges::sort(way.nodes);
      way.nodes.erase(std::unique(way.nodes.begin(), way.nodes.end()), way.nodes.end());
      if (way.nodes.size() > longest.size() && std::ranges::binary_search(way.nodes, end)) {
        longest = std::move(way.nodes);
      }
    }
    return longest;
  }

 private:
  static constexpr NodeId kNone = -1;
  static constexpr NodeId kSeveral = -2;

  /// The distinct producers of the node that a way has reached.
  Nodes inputs(const Way& way) const {
    if (way.from < 0 || way.pinned) {
      return way.from < 0 ? Nodes() : Nodes{way.from};
    }
    Nodes producers;
    for (const Edge& edge : graph_[way.from].edges) {
      if (!edge.carried) {
        producers.push_back(edge.producer);
      }
    }
    std::ranges::sort(producers);
    producers.erase(std::unique(producers.begin(), producers.end()), producers.end());
    return producers;
  }

  /// Its inputs, and what lies behind those that are views, casts or dropouts.
  Nodes candidates(const Way& way) const {
    Nodes found = inputs(way);
    const size_t limit = found.size() * kMaxLookedThrough;
    for (size_t next = 0; next < found.size() && found.size() <= limit; ++next) {
      if (found[next] != end_ && is_transparent(graph_[found[next]].metatype)) {
        std::ranges::copy(inputs({{}, found[next]}), std::back_inserter(found));
      }
    }
    return found;
  }

  Ways step(const PatternPart& part, const Ways& ways) const {
    Ways next;
    const auto append = [&](Ways more) { std::ranges::move(more, std::back_inserter(next)); };
    if (part.kind == Kind::kSequence) {
      next = ways;
      for (auto each = part.parts.rbegin(); each != part.parts.rend() && !next.empty(); ++each) {
        next = step(*each, next);
      }
    } else if (part.kind == Kind::kAlternative || part.kind == Kind::kOptional) {
      std::ranges::for_each(part.parts, [&](const PatternPart& each) { append(step(each, ways)); });
      append(part.kind == Kind::kOptional ? ways : Ways());
    } else {
      for (const Way& way : ways) {
        append(part.kind == Kind::kNode ? step_node(part, way) : step_branches(part, way));
      }
    }
    keep_longest(next);
    return next;
  }

  Ways step_node(const PatternPart& part, const Way& way) const {
    Ways next;
    for (const NodeId id : candidates(way)) {
      if ((!options_.fusable || id == end_ || readers_[id] != kSeveral) && part.test(graph_[id])) {
        next.push_back({way.nodes, id});
        next.back().nodes.push_back(id);
      }
    }
    return next;
  }

  Ways step_branches(const PatternPart& part, const Way& way) const {
    std::vector<std::tuple<size_t, NodeId, Ways>> reached;
    for (size_t branch = 0; branch < part.parts.size(); ++branch) {
      for (const NodeId input : inputs(way)) {
        reached.emplace_back(branch, input, step(part.parts[branch], {{{}, input, true}}));
      }
    }
    // Whatever comes before the branches must feed them all, so each possible fork is solved apart.
    absl::btree_map<NodeId, std::vector<Assignment::Option>> by_fork;
    for (const auto& [branch, input, ways] : reached) {
      for (const Way& each : ways) {
        by_fork[kNone].push_back({branch, input, &each});
        for (const NodeId fork : candidates(each)) {
          by_fork[fork].push_back({branch, input, &each});
        }
      }
    }
    Ways next;
    for (const auto& [fork, options] : by_fork) {
      if (std::optional<Nodes> nodes = Assignment(options).solve(part.parts.size())) {
        nodes->insert(nodes->end(), way.nodes.begin(), way.nodes.end());
        next.push_back({std::move(*nodes), fork, true});
      }
    }
    return next;
  }

  const Graph& graph_;
  MatchOptions options_;
  /// Each node's only reader, or kSeveral.
  std::vector<std::optional<NodeId>> readers_;
  NodeId end_ = kNone;
};

}  // namespace

Pattern::Pattern(std::string_view text, const Predicates& predicates)
    : root_(std::make_shared<PatternPart>(detail::parse_pattern(text, predicates, operators_))) {}

std::vector<PatternMatch> Pattern::find(const Graph& graph, MatchOptions options) const {
  std::vector<size_t> position(graph.size());
  for (size_t i = 0; i < graph.size(); ++i) {
    position[graph.order()[i]] = i;
  }
  Finder finder(graph, options);
  std::vector<bool> inside(graph.size());
  std::vector<PatternMatch> matches;
  for (const NodeId end : graph.order() | std::views::reverse) {
    if (Nodes nodes = inside[end] ? Nodes() : finder.longest_at(*root_, end); !nodes.empty()) {
      std::ranges::for_each(nodes, [&](NodeId id) { inside[id] = true; });
      std::ranges::sort(nodes, {}, [&](NodeId id) { return position[id]; });
      matches.push_back({std::move(nodes)});
    }
  }
  std::ranges::reverse(matches);
  return matches;
}

std::vector<PatternMatch> fusable_chains(const Graph& graph) {
  const auto adds_weight = [](const Node& node) {
    return std::ranges::any_of(node.ports,
                               [](const Port& port) { return port.weight != kNoWeight; });
  };
  static const Pattern chain(
      "(convolution | product) add{bias}? batch_norm? activation? | add activation",
      {{"bias", adds_weight}});
  std::vector<PatternMatch> chains = chain.find(graph, {.fusable = true});
  std::erase_if(chains, [](const PatternMatch& match) { return match.nodes.size() < 2; });
  return chains;
}

}  // namespace netfold
