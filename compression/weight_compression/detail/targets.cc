#include <netfold/compression/weight_compression/detail/linear_call.h>
#include <netfold/compression/weight_compression/detail/targets.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/hooks/detail/weight_cache.h>

#include <set>

namespace netfold::detail {
namespace {

/// A call that could run packed, and what the examples showed at its port.
struct Reader {
  PortId weight;
  std::optional<PortId> input;
  at::Tensor seen = {};
  bool varies = false;
};

bool same_values(const at::Tensor& a, const at::Tensor& b) {
  return same_view(a, b) || (a.dtype() == b.dtype() && a.equal(b));
}

class Finder {
 public:
  Finder(const Network& net, const PackingSettings& settings)
      : net_(net), settings_(settings), graph_(net.graph()), tree_(net.modules()) {
    for (const Node& node : graph_.nodes()) {
      for (const Port& port : node.ports) {
        if (port.written) {
          written_.insert(port.weight);
        }
      }
    }
    for (const InsertionCommand& command : net.hooks().list()) {
      if (command.hook->effect().bits) {
        rounded_.insert(command.point.str());
      }
    }
  }

  PackingTargets run() {
    for (const NodeId id : graph_.order()) {
      consider(graph_[id]);
    }
    watch_weights();
    for (const Reader& reader : readers_) {
      if (reader.seen.defined() && !reader.varies) {
        add(reader);
      } else {
        leave(graph_[reader.weight.node],
              reader.varies ? "its weight differs from call to call" : "no example reaches it");
      }
    }
    if (found_.packed.empty()) {
      const auto& left = found_.in_float;
      throw Error("compress",
                  "weight_compression finds no linear layer or embedding that it can pack outside "
                  "the ignored scopes." +
                      (left.empty() ? ""
                                    : " " + left.back().name +
                                          " stays in float: " + left.back().note + "."));
    }
    for (PackingTarget& target : found_.packed) {
      choose_format(target);
    }
    return std::move(found_);
  }

 private:
  void leave(const Node& node, const char* reason) {
    found_.in_float.push_back({node.address, {}, reason});
  }

  /// Whether the port shows a parameter, or a fixed part of one, through views and casts alone.
  bool shows_parameter(const Node& node, int port) const {
    return std::ranges::all_of(node.edges, [&](const Edge& edge) {
      const Node& producer = graph_[edge.producer];
      if (edge.port != port) {
        return true;
      }
      if (edge.carried ||
          (producer.metatype != Metatype::kView && producer.metatype != Metatype::kCast)) {
        return false;
      }
      // Where a slice starts is an argument, which may be another in the next call.
      const bool may_move = (producer.op == "slice" || producer.op == "narrow") &&
                            producer.ports[0].shape != edge.shape;
      return !may_move && shows_parameter(producer, 0);
    });
  }

  void consider(const Node& node) {
    const auto is_weight = [](const Port& port) { return port.channel_axis && port.parameter; };
    if (!node.runs_in_eval || !settings_.reach.includes(node) ||
        std::ranges::none_of(node.ports, is_weight)) {
      return;
    }
    const std::optional<Layer> layer = layer_of(graph_, node);
    const Reader reader = layer ? Reader{layer->weight, layer->input} : Reader{{node.id, 0}};
    const Port& port = node.ports[reader.weight.port];
    if ((layer ? layer->is_convolution : node.op != "embedding") || !is_weight(port) ||
        !port.floating || port.shape.size() != 2 || c10::multiply_integers(port.shape) == 0 ||
        std::ranges::any_of(node.ports, &Port::written)) {
      leave(node, "it is no linear layer or embedding");
    } else if (written_.contains(port.weight)) {
      leave(node, "the model writes its weight");
    } else if (!shows_parameter(node, reader.weight.port)) {
      leave(node, "its weight is computed or sliced from a parameter");
    } else if (rounded_.contains(point_of(reader).str())) {
      throw Error("compress", "the weight of " + node.address +
                                  " is quantized or packed already. Leave it out of one of the two "
                                  "algorithms with ignored_scopes.");
    } else if (tree_->weights()[port.weight].tensor.is_meta()) {
      throw Error("compress", "the weight of " + node.address +
                                  " is on the meta device, so it has no values to pack.");
    } else {
      readers_.push_back(reader);
    }
  }

  InsertionPoint point_of(const Reader& reader) const {
    return InsertionPoint::operator_pre(graph_[reader.weight.node].address, reader.weight.port);
  }

  void watch_weights() {
    net_.require_example("compress");
    Network probe = net_.fork();
    for (Reader& reader : readers_) {
      const auto note = [&reader](const at::Tensor& weight) {
        if (!reader.seen.defined()) {
          reader.seen = weight.detach();
        }
        reader.varies = reader.varies || !same_values(reader.seen, weight);
      };
      probe.register_insertion_command({point_of(reader), note, std::numeric_limits<int>::max()});
    }
    probe.commit();
    for (const Example& example : net_.examples()) {
      probe.dry_run(example);
    }
  }

  void add(const Reader& reader) {
    const Node& node = graph_[reader.weight.node];
    const WeightId weight = node.ports[reader.weight.port].weight;
    const at::Tensor matrix = takes_transposed(node.op) ? reader.seen.t() : reader.seen;
    auto target = std::ranges::find_if(found_.packed, [&](const PackingTarget& each) {
      return each.weight == weight && same_values(each.matrix, matrix);
    });
    if (target == found_.packed.end()) {
      const std::string& name = tree_->weights()[weight].name;
      // A sum is not finite if one of its terms is not.
      if (!matrix.sum(at::kFloat).isfinite().item<bool>()) {
        throw Error("compress", "the weight \"" + name + "\" has values that are not finite.");
      }
      target = found_.packed.insert(target, {weight, name, matrix});
    }
    target->readers.push_back(reader.weight);
    if (reader.input) {
      target->inputs.push_back(*reader.input);
    } else {
      target->is_vocabulary = true;
    }
  }

  /// No layer with a weight follows it.
  bool is_last(NodeId start) const {
    std::vector<NodeId> open{start};
    std::set<NodeId> visited;
    while (!open.empty()) {
      const std::vector<Use> uses = graph_.uses(open.back());
      open.pop_back();
      for (const Use& use : uses) {
        if (use.edge.carried || !visited.insert(use.node.id).second) {
          continue;
        }
        if (use.node.metatype == Metatype::kLinear) {
          return false;
        }
        open.push_back(use.node.id);
      }
    }
    return true;
  }

  void choose_format(PackingTarget& target) const {
    const auto is_its_table = [&](const Node& node) {
      return node.op == "embedding" && node.ports[0].shape.at(0) == target.matrix.size(0);
    };
    target.is_vocabulary =
        target.is_vocabulary ||
        (is_last(target.readers[0].node) && std::ranges::any_of(graph_.nodes(), is_its_table));
    std::vector<const Node*> nodes;
    for (const PortId& reader : target.readers) {
      nodes.push_back(&graph_[reader.node]);
    }
    target.format = settings_.format_for(nodes, target.matrix.size(1), target.is_vocabulary);
  }

  const Network& net_;
  const PackingSettings& settings_;
  Graph graph_;
  std::shared_ptr<const ModuleTree> tree_;
  std::set<WeightId> written_;
  /// The points at which a hook rounds.
  std::set<std::string> rounded_;
  std::vector<Reader> readers_;
  PackingTargets found_;
};

}  // namespace

PackingTargets find_packing_targets(const Network& net, const PackingSettings& settings) {
  return Finder(net, settings).run();
}

}  // namespace netfold::detail
