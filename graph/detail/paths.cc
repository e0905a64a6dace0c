#include <absl/strings/str_cat.h>
#include <netfold/graph/detail/loop_folding.h>
#include <netfold/graph/detail/matcher.h>
#include <netfold/graph/detail/paths.h>
#include <netfold/graph/detail/replay.h>

#include <algorithm>

namespace netfold::detail {
namespace {

/// The known node that each call of `trace` seems to be, or kNoNode. Unlike a running forward, this
/// can use what comes later: a call that its producers leave open is settled by its consumers.
std::vector<NodeId> align(const Paths& paths, const Trace& trace) {
  std::vector<NodeId> nodes(trace.calls.size(), kNoNode);
  if (paths.identities.empty()) {
    return nodes;
  }
  Matcher matcher(paths, {});
  const std::vector<Match> matches = follow(matcher, trace);
  std::vector<bool> claimed(paths.identities.size());
  for (size_t call = 0; call < matches.size(); ++call) {
    nodes[call] = matches[call].node;
    if (matches[call].displaced >= 0) {
      nodes[matches[call].displaced] = kNoNode;
    }
    if (nodes[call] != kNoNode) {
      claimed[nodes[call]] = true;
    }
  }
  for (size_t call = nodes.size(); call-- > 0;) {
    if (nodes[call] == kNoNode) {
      continue;
    }
    const auto& origins = paths.identities[nodes[call]].origins;
    for (const TracedInput& input : trace.calls[call].inputs) {
      const int32_t made = input.producer.node;
      if (made < 0 || std::cmp_greater_equal(input.port, origins.size())) {
        continue;
      }
      for (const Origin& origin : origins[input.port]) {
        const NodeId node = origin.producer.node;
        if (nodes[made] == kNoNode && node >= 0 && !claimed[node] &&
            paths.identities[node].key == trace.calls[made].key &&
            paths.identities[node].anchor == trace.calls[made].anchor) {
          nodes[made] = node;
          claimed[node] = true;
        }
      }
    }
  }
  return nodes;
}

void insert_sorted(NodeList& nodes, NodeId node) {
  const auto* at = std::lower_bound(nodes.begin(), nodes.end(), node);
  if (at == nodes.end() || *at != node) {
    nodes.insert(at, node);
  }
}

/// Adds one trace to a copy of the paths.
class Merger {
 public:
  Merger(const Paths& paths, const Trace& trace, bool automatic)
      : paths_(paths),
        trace_(trace),
        nodes_(paths.graph.nodes()),
        known_(static_cast<NodeId>(nodes_.size())),
        classes_(fold_loops(trace, automatic)),
        aligned_(align(paths, trace)),
        replay_(trace),
        visits_(nodes_.size()) {
    for (const Node& node : nodes_) {
      ++address_counts_[address_key(node)];
    }
    for (int32_t call = 0; std::cmp_less(call, aligned_.size()); ++call) {
      NodeId& of_class = aligned_[classes_.root(call)];
      of_class = of_class == kNoNode ? aligned_[call] : of_class;
    }
  }

  Paths run() && {
    node_of_.reserve(trace_.calls.size());
    for (const TracedCall& traced : trace_.calls) {
      const Call& call = replay_.next();
      const NodeId node = place(traced, call);
      describe(nodes_[node], traced);
      connect(node, traced, call);
      if (traced.pass >= 0) {
        mark(paths_.identities[node], traced);
      }
      Visits& visits = visits_[node];
      visits.first = visits.first < 0 ? index() : visits.first;
      visits.last = index();
      node_of_.push_back(node);
      replay_.produced({node, 0});
    }
    for (auto& steps : paths_.transitions) {
      for (Transition& step : steps) {
        step.in_loop = repeatable(steps, step);
      }
    }
    paths_.graph = Graph(std::move(nodes_));
    return std::move(paths_);
  }

 private:
  struct Visits {
    int32_t first = -1;
    int32_t last = -1;
  };

  int32_t index() const { return static_cast<int32_t>(node_of_.size()); }
  static uint64_t address_key(const Node& node) {
    return mix(node.scope.hash(), hash_text(node.op));
  }

  /// A step that a recording passed over, because its target had run, must stay closed to it.
  bool repeatable(std::span<const Transition> steps, const Transition& step) const {
    return step.in_loop ||
           (nodes_[step.target].in_loop &&
            std::none_of(&step + 1, steps.data() + steps.size(), [&](const Transition& later) {
              return later.signature == step.signature;
            }));
  }

  /// A recorded step always wins, because a forward that only follows will take it.
  NodeId place(const TracedCall& traced, const Call& call) {
    const size_t from = node_of_.empty() ? 0 : node_of_.back() + 1;
    const uint64_t signature = call.signature();
    const auto fits = [&](NodeId node) { return paths_.shapes_agree(nodes_[node], call); };
    const int32_t root = classes_.root(index());
    const bool loops = traced.pass >= 0 || classes_.size(root) > 1;
    NodeList unshared;
    NodeList& of_class = loops ? class_nodes_[root] : unshared;
    const auto take = [&](NodeId node) {
      nodes_[node].in_loop = nodes_[node].in_loop || loops;
      if (std::ranges::none_of(of_class, fits)) {
        of_class.push_back(node);
      }
      return node;
    };
    for (Transition& step : paths_.transitions[from]) {
      step.in_loop = repeatable(paths_.transitions[from], step);
      const bool free = step.in_loop || visits_[step.target].last < 0;
      if (step.signature == signature && free && fits(step.target)) {
        return take(step.target);
      }
    }
    NodeId node = aligned_[root];
    if (const auto* twin = std::ranges::find_if(of_class, fits); twin != of_class.end()) {
      node = *twin;
    } else if (node == kNoNode || !fits(node) ||
               (visits_[node].last >= 0 && !nodes_[node].in_loop)) {
      node = add_node(traced);
    }
    paths_.transitions[from].push_back(
        {signature, node, false, paths_.identities[node].comparator >= 0});
    return take(node);
  }

  NodeId add_node(const TracedCall& traced) {
    const auto id = static_cast<NodeId>(nodes_.size());
    Node& node = nodes_.emplace_back();
    node.id = id;
    node.op = traced.node.op;
    node.scope = traced.node.scope;
    node.metatype = traced.node.metatype;
    node.address = make_address(node.scope, node.op, address_counts_[address_key(node)]++);
    Identity& identity = paths_.identities.emplace_back();
    identity.key = traced.key;
    identity.anchor = traced.anchor;
    const auto comparator = std::ranges::find_if(
        paths_.comparators, [&](const Comparator& each) { return each.selector.covers(node); });
    if (comparator != paths_.comparators.end()) {
      identity.comparator = static_cast<int32_t>(comparator - paths_.comparators.begin());
    }
    paths_.transitions.emplace_back();
    visits_.emplace_back();
    paths_.index(id);
    return id;
  }

  /// A tensor counts as a weight only if it is one in every call: a learned first state is not.
  static void absorb(TensorSpec& known, const TensorSpec& seen) {
    known.overwritten = known.overwritten || seen.overwritten;
    known.weight = known.weight == seen.weight ? known.weight : kNoWeight;
  }

  void describe(Node& node, const TracedCall& traced) const {
    for (size_t i = 0; i < traced.inputs.size(); ++i) {
      const auto port = static_cast<size_t>(replay_.ports()[i]);
      const Port& seen = traced.node.ports[traced.inputs[i].port];
      node.ports.resize(std::max(node.ports.size(), port + 1));
      Port& known = node.ports[port];
      if (!known.present) {
        known = seen;
      }
      absorb(known, seen);
      known.written = known.written || seen.written;
      if (known.weight == kNoWeight) {
        known.channel_axis.reset();
      }
    }
    for (size_t i = 0; i < traced.node.outputs.size(); ++i) {
      if (i == node.outputs.size()) {
        node.outputs.push_back(traced.node.outputs[i]);
      }
      absorb(node.outputs[i], traced.node.outputs[i]);
    }
    (trace_.training ? node.runs_in_training : node.runs_in_eval) = true;
    node.calls += trace_.costed || node.id >= known_ ? 1 : 0;
    if (trace_.costed) {
      node.work += traced.node.work;
      node.uncounted = node.uncounted || traced.node.uncounted;
    }
  }

  void mark(Identity& identity, const TracedCall& traced) {
    const auto [start, opens] = pass_starts_.try_emplace(traced.pass, index());
    const size_t next = node_of_.size() + 1;
    identity.marked = true;
    identity.opens_pass = identity.opens_pass || opens;
    identity.closes_pass = identity.closes_pass || next == trace_.calls.size() ||
                           trace_.calls[next].pass != traced.pass;
    for (size_t i = 0; i < traced.inputs.size(); ++i) {
      const int32_t port = replay_.ports()[i];
      if (traced.inputs[i].producer.node < start->second &&
          !std::ranges::contains(identity.entry_ports, port)) {
        identity.entry_ports.push_back(port);
      }
    }
  }

  /// The producer ran in an earlier pass: it comes later in the body, or has run again since.
  bool carried(int32_t made, NodeId consumer) const {
    const Visits& ours = visits_[consumer];
    const Visits& theirs = visits_[node_of_[made]];
    return ours.first >= 0 &&
           (theirs.first >= ours.first || (made < ours.last && theirs.last > made));
  }

  void connect(NodeId id, const TracedCall& traced, const Call& call) {
    Node& node = nodes_[id];
    auto& origins = paths_.identities[id].origins;
    auto input = call.inputs.begin();
    for (size_t i = 0; i < traced.inputs.size() && input != call.inputs.end(); ++i) {
      if (replay_.ports()[i] != input->port) {
        continue;  // A later pass's element of a list.
      }
      const auto& [origin, port, made_by, shape] = *input++;
      origins.resize(std::max<size_t>(origins.size(), port + 1));
      bool known_producer = false;
      bool known_source = false;
      for (const Origin& known : origins[port]) {
        known_producer = known_producer || known.producer == origin.producer;
        known_source =
            known_source || (known.producer == origin.producer && known.source == origin.source);
      }
      if (!known_source) {
        origins[port].push_back(origin);
        paths_.index(id, origin);
      }
      if (!known_producer && origin.producer.is_node()) {
        const TracedInput& seen = traced.inputs[i];
        const Port& spec = traced.node.ports[seen.port];
        node.edges.push_back({origin.producer.node, origin.producer.output, port, spec.shape,
                              spec.dtype, carried(seen.producer.node, id), seen.shared_depth});
      }
    }
  }

  Paths paths_;
  const Trace& trace_;
  std::vector<Node> nodes_;
  NodeId known_;
  CallClasses classes_;
  std::vector<NodeId> aligned_;
  Replay replay_;
  std::vector<Visits> visits_;
  std::vector<NodeId> node_of_;
  /// The nodes of each class of several calls: one, unless a comparator splits it.
  absl::flat_hash_map<int32_t, NodeList> class_nodes_;
  absl::flat_hash_map<uint64_t, int64_t> address_counts_;
  /// The first call of each pass of a marked loop.
  absl::flat_hash_map<int32_t, int32_t> pass_starts_;
};

}  // namespace

std::span<const NodeId> nodes_near(const NodeList& nodes, NodeId previous) {
  constexpr ptrdiff_t kWindow = 16;
  const auto* next = std::upper_bound(nodes.begin(), nodes.end(), previous);
  return {next - std::min(kWindow, next - nodes.begin()),
          next + std::min(kWindow, nodes.end() - next)};
}

void Paths::index(NodeId node) {
  const Identity& identity = identities[node];
  by_key[identity.key].push_back(node);
  if (identity.anchor != 0) {
    by_anchor[identity.anchor].push_back(node);
    by_key_and_anchor[mix(identity.key, identity.anchor)].push_back(node);
  }
}

void Paths::index(NodeId node, const Origin& origin) {
  insert_sorted(by_key_and_source[mix(identities[node].key, origin.source.bits())], node);
}

bool Paths::shapes_agree(const Node& node, const Call& call) const {
  const int32_t comparator = identities[node.id].comparator;
  if (comparator < 0) {
    return true;
  }
  std::vector<Shape> recorded;
  recorded.reserve(node.ports.size());
  for (const Port& port : node.ports) {
    recorded.push_back(port.shape);
  }
  std::vector<Shape> seen(call.inputs.empty() ? 0 : call.inputs.back().port + 1);
  for (const CallInput& input : call.inputs) {
    seen[input.port].assign(input.shape.begin(), input.shape.end());
  }
  return comparators[comparator].same(recorded, seen);
}

Paths merge(const Paths& paths, const Trace& trace, bool fold_loops) {
  return Merger(paths, trace, fold_loops).run();
}

}  // namespace netfold::detail
