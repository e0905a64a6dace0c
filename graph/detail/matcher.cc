#include <absl/container/flat_hash_set.h>
#include <netfold/graph/detail/matcher.h>

#include <algorithm>
#include <array>

namespace netfold::detail {
namespace {

// What one port says for or against a node.
constexpr int kSameProducer = 3;
constexpr int kSameSource = 2;
constexpr int kRelated = 1;
constexpr int kNeutral = 0;
constexpr int kConflict = -3;
// The sums that match a call to a node with hooks, and to one without.
constexpr int kEnoughForHooks = 2;
constexpr int kEnough = 1;

// Bounds that keep a search independent of the graph's size.
constexpr size_t kPortsWeighed = 8;
constexpr size_t kLineage = 8;
constexpr size_t kAncestorsVisited = 32;

const NodeList* lookup(const absl::flat_hash_map<uint64_t, NodeList>& index, uint64_t key) {
  const auto found = index.find(key);
  return found == index.end() ? nullptr : &found->second;
}

std::span<const CallInput> weighed_inputs(const Call& call) {
  return call.inputs.first(std::min(call.inputs.size(), kPortsWeighed));
}

}  // namespace

std::string_view to_string(MatchKind kind) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"recorded step", "weight", "weight, repeated", "producers", "some producers", "new"});
  return kNames.at(static_cast<size_t>(kind));
}

Matcher::Matcher(const Paths& paths, MatcherOptions options)
    : paths_(paths), options_(options), visits_(paths.identities.size(), -1) {}

Match Matcher::search(const Call& call) {
  if (!searched_) {
    searched_ = true;
    guessed_.resize(visits_.size());
    repeated_.resize(visits_.size());
    detour_ = {calls_, visits_};
  }
  Match match;
  if (call.anchor != 0) {
    if (const NodeList* nodes = lookup(paths_.by_key_and_anchor, mix(call.key, call.anchor))) {
      match = match_anchor(call, *nodes);
    }
  }
  if (match.node == kNoNode) {
    match = match_by_inputs(call);
  }
  note_detour(call, match);
  if (match.node == kNoNode) {
    return give_up(call);
  }
  guessed_[match.node] = match.kind == MatchKind::kGuess;
  if (visits_[match.node] >= 0 && match.displaced < 0 && !paths_.graph[match.node].in_loop) {
    repeated_[match.node] = true;
  }
  visit(match.node);
  return match;
}

Match Matcher::match_anchor(const Call& call, const NodeList& nodes) {
  std::vector<NodeId> near;
  append_near(nodes, near);
  std::erase_if(near, [&](NodeId node) { return !paths_.shapes_agree(paths_.graph[node], call); });
  if (near.empty()) {
    return {};
  }
  // Producers settle which call of a shared layer this is; failing that, the count does.
  NodeId best = kNoNode;
  std::pair<int, bool> best_rank;
  for (const NodeId node : near) {
    const std::pair rank(std::max(weigh(node, call).score, kNeutral), visits_[node] < 0);
    if (available(node, call) && (best == kNoNode || rank > best_rank)) {
      best = node;
      best_rank = rank;
    }
  }
  return best == kNoNode ? Match{std::ranges::max(near), MatchKind::kRepeat}
                         : Match{best, MatchKind::kAnchor};
}

Match Matcher::match_by_inputs(const Call& call) {
  Match best;
  std::pair<int, bool> best_rank;
  const bool inherits_guess = reads_a_guess(call);

  for (const NodeId node : candidates(call)) {
    // A call may read a weight on one path and an activation on another, but never another weight.
    const bool other_weight = call.anchor != 0 && paths_.identities[node].anchor != 0;
    if (other_weight || !paths_.shapes_agree(paths_.graph[node], call)) {
      continue;
    }
    const Evidence evidence = weigh(node, call);
    const bool certain = evidence.exact && !inherits_guess;
    const bool free = available(node, call);
    const std::pair rank(evidence.score, visits_[node] < 0);
    if (evidence.score >= (guarded(node) ? kEnoughForHooks : kEnough) &&
        (free || (certain && guessed_[node] && !call.inputs.empty())) &&
        (best.node == kNoNode || rank > best_rank)) {
      best = {node, certain ? MatchKind::kProducers : MatchKind::kGuess, free ? -1 : visits_[node]};
      best_rank = rank;
    }
  }
  return best;
}

void Matcher::note_step_after_search(const Call& call, NodeId node) {
  note_detour(call, {node, MatchKind::kTransition});
  guessed_[node] = call.anchor == 0 && reads_a_guess(call);
}

void Matcher::note_detour(const Call& call, const Match& match) {
  if (options_.guarded == nullptr) {
    return;
  }
  if (match.displaced >= 0) {
    detour_.calls[match.displaced - detour_.start].node = kNoNode;
  }
  DetourCall& noted = detour_.calls.emplace_back();
  noted.key = call.key;
  noted.node = match.node;
  noted.previous = previous_;
  noted.fixed = call.anchor != 0 || outside_model(call);
  noted.recorded_step = match.kind == MatchKind::kTransition;
  for (const CallInput& input : weighed_inputs(call)) {
    const int32_t made_by = input.call < calls_ ? input.call : -1;
    noted.inputs.push_back({input.origin.producer, made_by, input.port});
  }
  if (!paths_.comparators.empty()) {
    std::ranges::copy_if(
        candidates(call), std::back_inserter(noted.other_shapes),
        [&](NodeId node) { return !paths_.shapes_agree(paths_.graph[node], call); });
  }
}

/// Code around a submodule or a method, such as a sampling loop, that reads nothing the graph
/// knows.
bool Matcher::outside_model(const Call& call) const {
  return options_.partial && call.at_root &&
         std::ranges::none_of(weighed_inputs(call), [this](const CallInput& input) {
           const Value source = input.origin.source;
           return source.node == Value::kUnseen ? !unseen_[source.output].lineage.empty()
                                                : source.is_node();
         });
}

Match Matcher::give_up(const Call& call) {
  Unseen unseen;
  for (const CallInput& input : weighed_inputs(call)) {
    const Value source = input.origin.source;
    if (source.node == Value::kUnseen) {
      const auto& inherited = unseen_[source.output].lineage;
      unseen.lineage.insert(unseen.lineage.end(), inherited.begin(), inherited.end());
    } else if (source.is_node()) {
      unseen.lineage.push_back(source);
    }
  }
  std::ranges::sort(unseen.lineage, std::greater<>(),
                    [this](Value value) { return std::pair(visits_[value.node], value.bits()); });
  const auto distinct = std::unique(unseen.lineage.begin(), unseen.lineage.end());
  unseen.lineage.resize(std::min<size_t>(distinct - unseen.lineage.begin(), kLineage));
  if (call.transparent && !call.inputs.empty()) {
    const Value producer = call.inputs[0].origin.producer;
    unseen.looks_at =
        producer.node == Value::kUnseen ? unseen_[producer.output].looks_at : producer;
  }
  unseen_.push_back(std::move(unseen));

  // A weighted call resembles other readers of its weight; any other, the nodes of its name.
  const NodeList* resembled =
      call.anchor != 0 ? lookup(paths_.by_anchor, call.anchor) : lookup(paths_.by_key, call.key);
  if (options_.guarded != nullptr && resembled != nullptr && !outside_model(call) &&
      doubted_.emplace(resembled, true).second) {
    doubts_.emplace_back(resembled, calls_);
  }
  ++calls_;
  return {};
}

std::vector<NodeId> Matcher::candidates(const Call& call) const {
  std::vector<NodeId> nodes;
  const NodeList* named = lookup(paths_.by_key, call.key);
  if (named == nullptr) {
    return nodes;
  }
  append_near(*named, nodes);
  if (std::cmp_equal(nodes.size(), named->size())) {
    return nodes;
  }
  const auto append_readers = [&](Value source) {
    if (const NodeList* readers = lookup(paths_.by_key_and_source, mix(call.key, source.bits()))) {
      append_near(*readers, nodes);
    }
  };
  for (const CallInput& input : weighed_inputs(call)) {
    const Value source = input.origin.source;
    if (source.node == Value::kUnseen) {
      std::ranges::for_each(unseen_[source.output].lineage, append_readers);
    } else {
      append_readers(source);
    }
  }
  return nodes;
}

void Matcher::append_near(const NodeList& nodes, std::vector<NodeId>& out) const {
  // Those that come later go first, and so win a tie.
  const std::span<const NodeId> near = nodes_near(nodes, previous_);
  std::ranges::rotate_copy(near, std::ranges::upper_bound(near, previous_),
                           std::back_inserter(out));
}

bool Matcher::available(NodeId node, const Call& call) const {
  if (visits_[node] < 0 || paths_.graph[node].in_loop) {
    return true;
  }
  // A loop that was recorded for one pass only shows itself by running a producer again.
  return call.anchor == 0 && std::ranges::any_of(weighed_inputs(call), [&](const CallInput& input) {
           const Value source = input.origin.source;
           return source.is_node() && repeated_[source.node] &&
                  visits_[source.node] > visits_[node];
         });
}

/// True if `node` comes next in a marked loop, whatever the inputs.
bool Matcher::due(NodeId node) const {
  const Identity& identity = paths_.identities[node];
  const bool between_passes = previous_ == kNoNode || !paths_.identities[previous_].marked ||
                              paths_.identities[previous_].closes_pass;
  return identity.marked &&
         ((identity.opens_pass && between_passes) ||
          std::ranges::contains(paths_.transitions[previous_ + 1], node, &Transition::target));
}

Matcher::Evidence Matcher::weigh(NodeId node, const Call& call) const {
  const auto& recorded = paths_.identities[node].origins;
  Evidence evidence;
  bool all_external = true;
  for (const CallInput& input : weighed_inputs(call)) {
    const auto port = static_cast<size_t>(input.port);
    int score = port < recorded.size() ? weigh_port(input.origin, recorded[port]) : kNeutral;
    // A pass of a marked loop may be given anything.
    if (score < kSameSource &&
        std::ranges::contains(paths_.identities[node].entry_ports, input.port) && due(node)) {
      score = kSameSource;
    }
    const NodeId source = input.origin.source.node;
    evidence.score += score;
    evidence.exact = evidence.exact && score == kSameProducer;
    all_external = all_external && (source == Value::kExternal || source == Value::kWeight);
  }
  if (!all_external) {
    return evidence;
  }
  if (options_.partial && call.at_root) {
    return {kConflict, false};
  }
  // Nothing but the order speaks for a factory, or for the first call of a submodule run by itself.
  const bool reads_nothing = std::ranges::all_of(recorded, [](auto& seen) { return seen.empty(); });
  if (evidence.score == kNeutral && (call.inputs.empty() ? reads_nothing : options_.partial)) {
    return {kEnoughForHooks, false};
  }
  return evidence;
}

int Matcher::weigh_port(const Origin& seen, std::span<const Origin> recorded) const {
  const Value producer = seen.producer.node == Value::kUnseen
                             ? unseen_[seen.producer.output].looks_at.value_or(seen.producer)
                             : seen.producer;
  int best = recorded.empty() ? kNeutral : kConflict;
  for (const Origin& known : recorded) {
    int score = kConflict;
    if (known.producer == seen.producer) {
      score = kSameProducer;
    } else if (known.source == seen.source) {
      // Another view of the same tensor is another input, if the recorded view is there too.
      // Any view leads back to the tensor itself, even one that was guessed to be another node.
      if (known.producer == known.source || !ran(known.producer) ||
          reaches(producer, known.producer, false)) {
        score = kSameSource;
      }
    } else if (seen.source.node == Value::kUnseen &&
               std::ranges::contains(unseen_[seen.source.output].lineage, known.source)) {
      score = kRelated;
    } else if (!ran(known.source)) {
      const auto leads_there = [&](Value value) { return reaches(known.source, value, true); };
      if (seen.source.node == Value::kUnseen
              ? std::ranges::any_of(unseen_[seen.source.output].lineage, leads_there)
              : seen.source.is_node() && leads_there(seen.source)) {
        score = kRelated;
      } else if (!seen.source.is_node() || known.source.node < previous_) {
        score = kNeutral;
      }
    }
    best = std::max(best, score);
  }
  return best;
}

/// Searches back from `from`, through nodes that did not run or else through transparent ones.
bool Matcher::reaches(Value from, Value wanted, bool through_skipped) const {
  absl::InlinedVector<Value, kAncestorsVisited> queue{from};
  for (size_t next = 0; next < queue.size() && next < kAncestorsVisited; ++next) {
    const Value value = queue[next];
    if (value == wanted) {
      return true;
    }
    if (!value.is_node() ||
        (through_skipped ? ran(value) : !is_transparent(paths_.graph[value.node].metatype))) {
      continue;
    }
    const auto& ports = paths_.identities[value.node].origins;
    for (size_t port = 0; port < std::min(ports.size(), kPortsWeighed); ++port) {
      for (const Origin& origin : ports[port]) {
        queue.push_back(through_skipped ? origin.source : origin.producer);
      }
    }
  }
  return false;
}

bool Matcher::reads_a_guess(const Call& call) const {
  return std::ranges::any_of(weighed_inputs(call), [this](const CallInput& input) {
    return input.origin.producer.is_node() && guessed_[input.origin.producer.node];
  });
}

/// `node`, which did not run, and what depends on it through nothing that surely did.
std::vector<NodeId> Matcher::skipped_from(NodeId node) const {
  std::vector<NodeId> skipped{node};
  absl::flat_hash_set<NodeId> reached{node};
  for (size_t next = 0; next < skipped.size(); ++next) {
    for (const Use& use : paths_.graph.uses(skipped[next])) {
      if ((visits_[use.node.id] < 0 || guessed_[use.node.id]) &&
          reached.insert(use.node.id).second) {
        skipped.push_back(use.node.id);
      }
    }
  }
  return skipped;
}

/// True if something that depends on `node` ran after the call `after`, and `node` itself did not.
bool Matcher::bypassed(NodeId node, int32_t after) const {
  if (visits_[node] >= 0) {
    return !repeated_[node] && visits_[node] < after &&
           std::ranges::any_of(
               paths_.graph.uses(node),
               [&](const Use& use) {
                 const NodeId user = use.node.id;
                 return visits_[user] > after &&
                        (repeated_[user] || (guessed_[node] && guessed_[user]));
               });
  }
  const std::vector<NodeId> dependents = skipped_from(node);
  // If it leads to no weighted call and no output, nothing later could have shown that it ran.
  if (std::ranges::all_of(dependents,
                          [&](NodeId id) { return paths_.identities[id].anchor == 0; })) {
    return true;
  }
  return std::ranges::any_of(dependents, [&](NodeId skipped) {
    return std::ranges::any_of(paths_.graph.uses(skipped),
                               [&](const Use& use) { return visits_[use.node.id] > after; });
  });
}

std::optional<Doubt> Matcher::unresolved_doubt() const {
  for (const auto& [nodes, call] : doubts_) {
    for (const NodeId node : *nodes) {
      if (guarded(node) && bypassed(node, call)) {
        return Doubt{call, node};
      }
    }
  }
  return detour_.calls.empty() ? std::nullopt
                               : find_other_reading(paths_, detour_, *options_.guarded);
}

}  // namespace netfold::detail
