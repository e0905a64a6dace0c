#include <netfold/compression/checkpoint/detail/saved_corrections.h>
#include <netfold/compression/checkpoint/detail/saved_graph.h>
#include <netfold/compression/checkpoint/detail/tensor_bytes.h>

#include <bit>

namespace netfold::detail {
namespace {

template <typename T>
using Flag = std::pair<const char*, bool T::*>;

constexpr auto kNodeFlags = std::to_array<Flag<Node>>({{"uncounted", &Node::uncounted},
                                                       {"in_loop", &Node::in_loop},
                                                       {"eval", &Node::runs_in_eval},
                                                       {"training", &Node::runs_in_training}});
constexpr auto kIdentityFlags =
    std::to_array<Flag<Identity>>({{"marked", &Identity::marked},
                                   {"opens_pass", &Identity::opens_pass},
                                   {"closes_pass", &Identity::closes_pass}});
constexpr auto kSpecFlags = std::to_array<Flag<TensorSpec>>(
    {{"floating", &TensorSpec::floating}, {"overwritten", &TensorSpec::overwritten}});
constexpr auto kPortFlags = std::to_array<Flag<Port>>({{"present", &Port::present},
                                                       {"written", &Port::written},
                                                       {"operand", &Port::operand},
                                                       {"parameter", &Port::parameter}});

template <typename T, size_t N>
void write_flags(const T& from, const std::array<Flag<T>, N>& flags, Fields& fields) {
  for (const auto& [name, flag] : flags) {
    if (from.*flag) {
      fields.add({name, true});
    }
  }
}

template <typename T, size_t N>
void read_flags(const Restored& saved, const std::array<Flag<T>, N>& flags, T& into) {
  for (const auto& [name, flag] : flags) {
    into.*flag = saved.has(name) && saved.boolean(name);
  }
}

int64_t to_signed(uint64_t hash) { return std::bit_cast<int64_t>(hash); }

class Writer {
 public:
  explicit Writer(const Paths& paths) : paths_(paths) {}

  Fields write() {
    std::vector<Fields> nodes;
    for (const Node& node : paths_.graph.nodes()) {
      nodes.push_back(write(node));
    }
    return {
        {"scopes", scopes_}, {"nodes", std::move(nodes)}, {"first_steps", steps_after(kNoNode)}};
  }

 private:
  int64_t position_of(const Scope& scope) {
    if (scope.empty()) {
      return -1;
    }
    if (!positions_.contains(scope.hash())) {
      const int64_t parent = position_of(scope.parent());
      positions_[scope.hash()] = std::ssize(scopes_);
      scopes_.push_back(
          {{"parent", parent}, {"class", scope.class_name()}, {"field", scope.field()}});
    }
    return positions_[scope.hash()];
  }

  std::vector<Fields> steps_after(NodeId node) const {
    std::vector<Fields> steps;
    for (const Transition& step : paths_.transitions[node + 1]) {
      steps.push_back({{"signature", to_signed(step.signature)},
                       {"to", step.target},
                       {"in_loop", step.in_loop}});
    }
    return steps;
  }

  static Fields write(const TensorSpec& spec) {
    Fields fields{{"shape", spec.shape}, {"dtype", spec.dtype}, {"weight", spec.weight}};
    write_flags(spec, kSpecFlags, fields);
    return fields;
  }

  Fields write(const Node& node) {
    const Identity& identity = paths_.identities[node.id];
    std::vector<Fields> ports;
    for (const Port& port : node.ports) {
      std::vector<int64_t> origins;
      if (ports.size() < identity.origins.size()) {
        for (const auto& [producer, source] : identity.origins[ports.size()]) {
          origins.insert(origins.end(),
                         {producer.node, producer.output, source.node, source.output});
        }
      }
      ports.push_back(
          write(port).add({"channel_axis", port.channel_axis}).add({"origins", origins}));
      write_flags(port, kPortFlags, ports.back());
    }
    std::vector<Fields> outputs;
    for (const TensorSpec& output : node.outputs) {
      outputs.push_back(write(output));
    }
    std::vector<Fields> edges;
    for (const Edge& edge : node.edges) {
      edges.push_back({{"producer", edge.producer},
                       {"output", edge.output},
                       {"port", edge.port},
                       {"shape", edge.shape},
                       {"dtype", edge.dtype},
                       {"carried", edge.carried},
                       {"shared_depth", edge.shared_depth}});
    }
    Fields fields{{"scope", position_of(node.scope)},
                  {"op", node.op},
                  {"count", static_cast<int64_t>(
                                std::stoll(node.address.substr(node.address.rfind('_') + 1)))},
                  {"metatype", std::string(to_string(node.metatype))},
                  {"calls", node.calls},
                  {"macs", node.work.macs},
                  {"pointwise_flops", node.work.pointwise_flops},
                  {"ports", std::move(ports)},
                  {"outputs", std::move(outputs)},
                  {"edges", std::move(edges)},
                  {"key", to_signed(identity.key)},
                  {"anchor", to_signed(identity.anchor)},
                  {"comparator", identity.comparator},
                  {"entry_ports",
                   std::vector<int64_t>(identity.entry_ports.begin(), identity.entry_ports.end())},
                  {"steps", steps_after(node.id)}};
    write_flags(node, kNodeFlags, fields);
    write_flags(identity, kIdentityFlags, fields);
    return fields;
  }

  const Paths& paths_;
  std::vector<Fields> scopes_;
  absl::flat_hash_map<uint64_t, int64_t> positions_;
};

class Reader {
 public:
  Reader(const Restored& saved, const Snapshot& snapshot)
      : saved_(saved),
        saved_nodes_(saved.children("nodes")),
        weights_(snapshot.tree->weights().size()) {
    paths_.comparators = snapshot.paths->comparators;
  }

  Paths read() && {
    for (const Restored& scope : saved_.children("scopes")) {
      const Scope parent = read_scope(scope, "parent");
      spend(2 * parent.str().size());
      scopes_.push_back(parent.child(scope.string("class"), scope.string("field")));
    }
    std::ranges::for_each(saved_nodes_, [this](const Restored& node) { read_node(node); });
    paths_.transitions[0] = read_steps(saved_.children("first_steps"));
    for (Node& node : nodes_) {
      paths_.transitions.push_back(read_steps(saved_nodes_[node.id].children("steps")));
      for (const Restored& edge : saved_nodes_[node.id].children("edges")) {
        node.edges.push_back(read_edge(edge, node));
      }
    }
    paths_.graph = Graph(std::move(nodes_));
    return std::move(paths_);
  }

 private:
  /// A position in a list of `size`, from `first` on.
  static int32_t index(const Restored& saved, std::string_view key, size_t size, int first = 0) {
    return static_cast<int32_t>(
        saved.integer(key, {static_cast<double>(first), static_cast<double>(size) - 1}));
  }

  /// Scopes and addresses repeat their parents' text, so a small file could ask for a lot of it.
  void spend(size_t bytes) {
    constexpr size_t kMaxText = size_t{256} << 20;
    if ((text_ += bytes) > kMaxText) {
      saved_.fail("nodes", "has more than 256 MiB of addresses");
    }
  }

  Scope read_scope(const Restored& saved, std::string_view key) const {
    const int32_t position = index(saved, key, scopes_.size(), -1);
    return position < 0 ? Scope() : scopes_[position];
  }

  static Shape read_shape(const Restored& saved) {
    Shape shape = saved.integers("shape", {.min = 0});
    if (!tensor_bytes(shape, 1)) {
      saved.fail("shape", "is too large for any tensor");
    }
    return shape;
  }

  void read_spec(const Restored& saved, TensorSpec& spec) const {
    spec.shape = read_shape(saved);
    spec.dtype = saved.string("dtype");
    spec.weight = index(saved, "weight", weights_, kNoWeight);
    read_flags(saved, kSpecFlags, spec);
  }

  void read_port(const Restored& saved, Node& node, Identity& identity) {
    Port& port = node.ports.emplace_back();
    read_spec(saved, port);
    read_flags(saved, kPortFlags, port);
    if (saved.has("channel_axis")) {
      port.channel_axis =
          index(saved, "channel_axis", port.weight == kNoWeight ? 0 : port.shape.size());
    }
    const std::vector<int64_t> numbers =
        saved.integers("origins", {Value::kWeight, std::numeric_limits<int32_t>::max()});
    const auto value_at = [&](size_t at) {
      if (at + 1 >= numbers.size() || numbers[at] >= std::ssize(saved_nodes_)) {
        saved.fail("origins", "must hold pairs of a node and its output, two for each origin");
      }
      return Value{static_cast<NodeId>(numbers[at]), static_cast<int32_t>(numbers[at + 1])};
    };
    auto& origins = identity.origins.emplace_back();
    for (size_t at = 0; at < numbers.size(); at += 4) {
      paths_.index(node.id, origins.emplace_back(Origin{value_at(at), value_at(at + 2)}));
    }
  }

  void read_node(const Restored& saved) {
    Node& node = nodes_.emplace_back();
    node.id = static_cast<NodeId>(nodes_.size()) - 1;
    node.scope = read_scope(saved, "scope");
    node.op = saved.string("op");
    spend(node.scope.str().size());
    node.address = make_address(node.scope, node.op, saved.integer("count", {.min = 0}));
    node.metatype = parse_metatype(saved.string("metatype"));
    node.calls = saved.integer("calls", {.min = 0});
    node.work = {saved.integer("macs", {.min = 0}), saved.integer("pointwise_flops", {.min = 0})};
    read_flags(saved, kNodeFlags, node);

    Identity& identity = paths_.identities.emplace_back();
    identity.key = std::bit_cast<uint64_t>(saved.integer("key"));
    identity.anchor = std::bit_cast<uint64_t>(saved.integer("anchor"));
    identity.comparator = index(saved, "comparator", paths_.comparators.size(), -1);
    read_flags(saved, kIdentityFlags, identity);
    paths_.index(node.id);
    for (const Restored& port : saved.children("ports")) {
      read_port(port, node, identity);
    }
    for (const int64_t port :
         saved.integers("entry_ports", {0, static_cast<double>(node.ports.size()) - 1})) {
      identity.entry_ports.push_back(static_cast<int32_t>(port));
    }
    for (const Restored& output : saved.children("outputs")) {
      read_spec(output, node.outputs.emplace_back());
    }
  }

  absl::InlinedVector<Transition, 1> read_steps(const std::vector<Restored>& saved) const {
    absl::InlinedVector<Transition, 1> steps;
    for (const Restored& step : saved) {
      const NodeId target = index(step, "to", nodes_.size());
      steps.push_back({std::bit_cast<uint64_t>(step.integer("signature")), target,
                       step.boolean("in_loop"), paths_.identities[target].comparator >= 0});
    }
    return steps;
  }

  Edge read_edge(const Restored& saved, const Node& consumer) {
    const Node& producer = nodes_[index(saved, "producer", nodes_.size())];
    spend(producer.address.size());
    return {producer.id,
            index(saved, "output", producer.outputs.size()),
            index(saved, "port", consumer.ports.size()),
            read_shape(saved),
            saved.string("dtype"),
            saved.boolean("carried"),
            index(saved, "shared_depth", std::numeric_limits<int32_t>::max())};
  }

  const Restored& saved_;
  std::vector<Restored> saved_nodes_;
  size_t weights_;
  size_t text_ = 0;
  std::vector<Scope> scopes_;
  std::vector<Node> nodes_;
  Paths paths_;
};

}  // namespace

Fields saved_graph(const Snapshot& snapshot) {
  // Sorted, so that the same network gives the same file.
  std::vector<int64_t> announced;
  std::ranges::transform(snapshot.seen->announced, std::back_inserter(announced), to_signed);
  std::ranges::sort(announced);
  Fields fields = Writer(*snapshot.paths).write();
  fields.add({"called_modules", std::move(announced)})
      .add({"training_recorded", snapshot.training_recorded});
  if (snapshot.corrections) {
    fields.add({"corrections", saved_corrections(*snapshot.corrections)});
  }
  return fields;
}

void restore_graph(const Restored& saved, Snapshot& snapshot) {
  snapshot.paths = std::make_shared<Paths>(Reader(saved, snapshot).read());
  auto seen = std::make_shared<SeenModules>();
  for (const int64_t hash : saved.integers("called_modules")) {
    seen->announced.insert(std::bit_cast<uint64_t>(hash));
  }
  snapshot.seen = std::move(seen);
  if (saved.has("corrections")) {
    snapshot.corrections = std::make_shared<Corrections>(
        restore_corrections(saved.child("corrections"), snapshot.paths->graph));
  }
  snapshot.training_recorded = saved.boolean("training_recorded");
}

}  // namespace netfold::detail
