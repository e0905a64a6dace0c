#include <absl/container/flat_hash_map.h>
#include <netfold/compression/quantization/detail/placement.h>
#include <netfold/compression/quantization/detail/recipe.h>
#include <netfold/graph/detail/call_classes.h>
#include <netfold/graph/detail/hash.h>

namespace netfold::detail {
namespace {

bool is_contraction(Metatype type) {
  return is_a(type, Metatype::kConvolution) || is_a(type, Metatype::kProduct) ||
         type == Metatype::kAttention || type == Metatype::kRecurrent ||
         type == Metatype::kEmbedding;
}

bool is_elementwise(Metatype type) {
  return is_a(type, Metatype::kPointwise) || type == Metatype::kActivation ||
         type == Metatype::kDropout || type == Metatype::kCast;
}

/// An integer runtime can run the node without turning the tensor at `port` into floats. Boxes and
/// sampling grids are coordinates, and norms and variances need more than 8 bits.
bool keeps_integers(const Node& node, int32_t port) {
  const Metatype type = node.metatype;
  if (is_elementwise(type) || type == Metatype::kConcatenate) {
    return true;
  }
  const bool pads_or_shuffles =
      type == Metatype::kMove && (node.op.contains("pad") || node.op.contains("shuffle"));
  const bool reduces =
      type == Metatype::kReduction && (node.op == "mean" || node.op == "sum" || node.op == "amax");
  return port == 0 &&
         (is_a(type, Metatype::kPool) || type == Metatype::kBatchNorm ||
          type == Metatype::kResize || type == Metatype::kView || pads_or_shuffles || reduces);
}

/// The node that made the values, before any view, cast or dropout.
const Node& source_of(const Graph& graph, const Edge& edge, auto passes) {
  const Node* source = &graph[edge.producer];
  while (is_transparent(source->metatype) && !source->edges.empty() && !source->edges[0].carried &&
         passes(*source)) {
    source = &graph[source->edges[0].producer];
  }
  return *source;
}

/// The values were integers or booleans before a cast, or count up from arange.
bool carries_indices(const Graph& graph, const Edge& edge) {
  const auto reads_floats = [](const Node& node) { return node.ports[0].floating; };
  const Node& source = source_of(graph, edge, reads_floats);
  return source.op == "arange" || (source.metatype == Metatype::kCast && !reads_floats(source));
}

uint64_t hash_of(const QuantizerSpec& spec) {
  return mix(spec.bits, spec.symmetric ? 1 : 0, spec.is_signed ? 1 + (*spec.is_signed ? 1 : 0) : 0,
             spec.axis ? 100 + *spec.axis : 0);
}

class Placer {
 public:
  Placer(const Graph& graph, const QuantizationSettings& settings)
      : graph_(graph), settings_(settings), facts_(graph.size()) {}

  std::vector<Placement> run() {
    mark_integer_results();
    for (const NodeId id : graph_.order()) {
      const Node& node = graph_[id];
      learn(node);
      const bool wanted = needs_integers(node) || facts_[id].joins_integers;
      for (int32_t port = 0; node.runs_in_eval && wanted && std::cmp_less(port, node.ports.size());
           ++port) {
        place(node, port);
      }
    }
    return share();
  }

 private:
  struct Facts {
    /// Its result can stay in integers from a convolution on.
    bool from_convolution = false;
    /// Its result can stay in integers up to an operator that needs them.
    bool to_integers = false;
    /// It is a sum, product or average that an integer runtime keeps in integers.
    bool joins_integers = false;
    /// The node that it is a function of, value by value; itself if there is no such one.
    NodeId origin = 0;
  };

  bool needs_integers(const Node& node) const {
    return (is_contraction(node.metatype) && !multiplies_indices(graph_, node)) ||
           (node.metatype == Metatype::kOutput && settings_.quantize_outputs);
  }

  /// Arithmetic that leads to no such operator, as a detector's on its boxes and scores, gains
  /// nothing from being rounded.
  void mark_integer_results() {
    std::vector<NodeId> pending;
    const auto mark = [&](NodeId producer) {
      if (!std::exchange(facts_[producer].to_integers, true)) {
        pending.push_back(producer);
      }
    };
    for (const Node& node : graph_.nodes()) {
      const bool needs = node.runs_in_eval && needs_integers(node);
      for (const Edge& edge : node.edges) {
        if (needs && (node.ports[edge.port].operand || node.metatype == Metatype::kOutput)) {
          mark(edge.producer);
        }
      }
    }
    while (!pending.empty()) {
      const Node& node = graph_[pending.back()];
      pending.pop_back();
      for (const Edge& edge : node.edges) {
        if (node.runs_in_eval && node.ports[edge.port].floating &&
            keeps_integers(node, edge.port)) {
          mark(edge.producer);
        }
      }
    }
  }

  void learn(const Node& node) {
    Facts& facts = facts_[node.id];
    facts.origin = node.id;
    bool fed_by_convolution = false;
    bool one_origin = true;
    std::optional<NodeId> origin;
    for (const Edge& edge : node.edges) {
      if (!edge.carried && node.ports[edge.port].weight == kNoWeight &&
          graph_[edge.producer].runs_in_eval) {
        const Facts& before = facts_[edge.producer];
        fed_by_convolution =
            fed_by_convolution || (before.from_convolution && keeps_integers(node, edge.port));
        one_origin = one_origin && origin.value_or(before.origin) == before.origin;
        origin = before.origin;
      }
    }
    const Metatype type = node.metatype;
    if (is_elementwise(type) && origin && one_origin) {
      facts.origin = *origin;  // Such as x * sigmoid(x): one activation, however it is spelled.
    }
    facts.from_convolution =
        is_a(type, Metatype::kConvolution) || (fed_by_convolution && !node.outputs.empty() &&
                                               !(type == Metatype::kView && moves_channels(node)));
    const auto is_activation = [](const Port& port) {
      return port.operand && port.floating && port.weight == kNoWeight;
    };
    const auto activations = std::ranges::count_if(node.ports, is_activation);
    const bool joins =
        (type == Metatype::kAdd || type == Metatype::kMultiply) && activations == 2 && !one_origin;
    const bool averages =
        (type == Metatype::kAveragePool || type == Metatype::kReduction) && activations == 1;
    facts.joins_integers = fed_by_convolution && facts.to_integers && (joins || averages) &&
                           !feeds_normalization(node);
  }

  /// A patch embedding turns feature maps into tokens this way. What follows is a transformer's
  /// residual stream, which stays in float.
  static bool moves_channels(const Node& node) {
    return (node.op == "permute" || node.op == "transpose") && node.outputs[0].shape.size() <= 4;
  }

  /// Layer and group norm run in float, so rounding their input would only lose accuracy.
  bool feeds_normalization(const Node& node) const {
    return std::ranges::any_of(graph_.uses(node.id), [](const Use& use) {
      return use.node.metatype == Metatype::kNormalization;
    });
  }

  bool reads_model_input(const Node& node, int32_t port) const {
    return std::ranges::any_of(node.edges, [&](const Edge& edge) {
      return edge.port == port &&
             source_of(graph_, edge, [](const Node&) { return true; }).metatype == Metatype::kInput;
    });
  }

  void place(const Node& node, int32_t index) {
    const Port& port = node.ports[index];
    if (!port.floating || !(port.operand || node.metatype == Metatype::kOutput)) {
      return;
    }
    // A weight without output channels is a bias or a vector, unless it is a first state or a
    // query.
    const bool is_weight = port.channel_axis.has_value();
    if (!is_weight && port.weight != kNoWeight && port.shape.size() < 2) {
      return;
    }
    const GroupSettings& group = is_weight ? settings_.weights : settings_.activations;
    if (!group.reach.includes(node) ||
        (!is_weight && !settings_.quantize_inputs && reads_model_input(node, index))) {
      return;
    }
    const Precision precision = group.precision_at(node);
    QuantizerSpec spec{precision.bits, precision.symmetric, precision.is_signed};
    if (is_weight) {
      spec.is_signed = precision.is_signed.value_or(precision.symmetric);
      spec.narrow = precision.symmetric;
      spec.axis = precision.per_channel ? port.channel_axis : std::nullopt;

    } else if (precision.per_channel && port.shape.size() > 1) {
      // A convolution and a sum that read one tensor must name its axis alike.
      const int64_t axis = channel_axis_of(graph_, node);
      spec.axis = axis < -1 ? axis + std::ssize(port.shape) : axis;
    }
    const int max_bits = is_weight && fixes_overflow(node) ? 7 : 8;
    spec.bits = std::min(spec.bits, max_bits);
    placed_.push_back(
        {.ports = {{node.id, index}}, .spec = spec, .is_weight = is_weight, .max_bits = max_bits});
  }

  bool fixes_overflow(const Node& node) {
    if (node.metatype == Metatype::kEmbedding) {
      return false;
    }
    first_layer_ = first_layer_.value_or(node.id);
    return settings_.overflow_fix == OverflowFix::kEnable ||
           (settings_.overflow_fix == OverflowFix::kFirstLayerOnly && first_layer_ == node.id);
  }

  /// Unites the activation ports that read one tensor in the same way.
  std::vector<Placement> share() const {
    CallClasses classes(placed_.size());
    absl::flat_hash_map<uint64_t, int32_t> first_readers;
    for (int32_t index = 0; std::cmp_less(index, placed_.size()); ++index) {
      const auto [node, port] = placed_[index].ports[0];
      for (const Edge& edge : graph_[node].edges) {
        if (!placed_[index].is_weight && edge.port == port && graph_[edge.producer].runs_in_eval &&
            graph_[edge.producer].metatype != Metatype::kFactory) {
          const uint64_t tensor = mix(hash_of(placed_[index].spec), edge.producer, edge.output);
          classes.unite(first_readers.try_emplace(tensor, index).first->second, index);
        }
      }
    }
    std::vector<Placement> shared;
    absl::flat_hash_map<int32_t, size_t> positions;
    for (int32_t index = 0; std::cmp_less(index, placed_.size()); ++index) {
      const auto [position, first] = positions.try_emplace(classes.root(index), shared.size());
      if (first) {
        shared.push_back(placed_[index]);
      } else {
        shared[position->second].ports.push_back(placed_[index].ports[0]);
      }
    }
    return shared;
  }

  const Graph& graph_;
  const QuantizationSettings& settings_;
  std::vector<Facts> facts_;
  std::vector<Placement> placed_;
  std::optional<NodeId> first_layer_;
};

}  // namespace

bool is_optional(const Node& node) { return !is_contraction(node.metatype); }

int64_t channel_axis_of(const Graph& graph, const Node& node) {
  if (const std::optional<Layer> layer = layer_of(graph, node)) {
    return layer->input_axis;
  }
  return is_a(node.metatype, Metatype::kConvolution) || is_optional(node) ? 1 : -1;
}

bool multiplies_indices(const Graph& graph, const Node& node) {
  return is_a(node.metatype, Metatype::kProduct) &&
         std::ranges::none_of(node.ports, &Port::parameter) &&
         std::ranges::any_of(node.edges, [&](const Edge& edge) {
           const Port& port = node.ports[edge.port];
           return port.operand && port.weight == kNoWeight && carries_indices(graph, edge);
         });
}

std::vector<Placement> place_quantizers(const Graph& graph, const QuantizationSettings& settings) {
  std::vector<Placement> placements = Placer(graph, settings).run();
  choose_ranges(graph, settings, placements);
  return placements;
}

}  // namespace netfold::detail
