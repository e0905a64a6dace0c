#include <netfold/compression/pruning/detail/channel_trace.h>

#include <set>

namespace netfold::detail {
namespace {

using Id = AxisSolver::Id;

void trace_training(const Network& net, size_t example, bool bare, ChannelFacts& facts) {
  for (const bool doubled : {false, true}) {
    try {
      trace_channels(net, example, {.training = true, .bare = bare, .doubled = doubled}, facts);
      return;
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
      // Not every example is one that the model can train on.
    }
  }
}

/// Solves the facts, and renumbers what is left of them.
class Summary {
 public:
  Summary(const Network& net, ChannelFacts& facts)
      : graph_(net.graph()), tree_(net.modules()), facts_(facts), solver_(facts.solver) {}

  Analysis take() {
    for (const Node& node : graph_.nodes()) {
      protect_if_unvisited(node);
    }
    tie_shared_groups();
    solver_.solve();
    unit_of_.assign(solver_.label_count(), kNoUnit);
    add_layers();
    add_weights();
    add_calls();
    for (const Id id : facts_.needing_values) {
      for (const Unit unit : units_of(id)) {
        map().units[unit].needs_values = true;
      }
    }
    return std::move(analysis_);
  }

 private:
  ChannelMap& map() { return analysis_.map; }

  /// The graph may hold a path that no example takes any more: one that a training forward
  /// recorded, or one that depends on values. No rule has spoken for what flows into it.
  void protect_if_unvisited(const Node& node) {
    if (facts_.nodes.contains(node.id) || node.metatype == Metatype::kOutput ||
        passed_on(graph_, node) != nullptr) {
      return;
    }
    const auto keep_whole = [&](const ChannelFacts::Axes& axes) {
      for (int32_t dim = 0; dim < axes.rank; ++dim) {
        solver_.keep_whole(axes.first + dim,
                           facts_.explain(node.id, "lies on a path that no example takes"));
      }
    };
    for (const Edge& first : node.edges) {
      const Edge* edge = &first;
      while (edge != nullptr && !facts_.nodes.contains(edge->producer)) {
        edge = edge->carried ? nullptr : passed_on(graph_, graph_[edge->producer]);
      }
      if (edge != nullptr) {
        keep_whole(facts_.nodes[edge->producer].outputs[edge->output]);
      }
    }
    for (const Port& port : node.ports) {
      if (const auto weight = facts_.weights.find(port.weight); weight != facts_.weights.end()) {
        keep_whole(weight->second.axes);
        ++weight->second.uses;
      }
    }
  }

  /// If other operators read a grouped weight too, its groups must all lose the same channels.
  void tie_shared_groups() {
    for (auto& [id, weight] : facts_.weights) {
      if (weight.grouped_axis && weight.uses != weight.grouped_uses) {
        const Id own = weight.axes.first + 1;
        solver_.link(*weight.grouped_axis, own,
                     [each = solver_.size(own)](int64_t i) { return i % each; });
        weight.grouped_axis.reset();
      }
    }
  }

  int32_t reason_for(AxisSolver::Cause cause) {
    if (cause == AxisSolver::kFree) {
      return -1;
    }
    const auto [reason, first] = reasons_.try_emplace(cause, map().reasons.size());
    if (first) {
      const auto& [node, text] = facts_.explanations[cause % AxisSolver::kOrdinary];
      map().reasons.push_back(node == kNoNode ? text : graph_[node].address + " " + text);
    }
    return reason->second;
  }

  std::optional<AxisIndex> index_of(Id id) {
    const auto [index, first] = indices_.try_emplace(solver_.find(id));
    std::vector<Unit> units = first ? solver_.labels(id) : std::vector<Unit>();
    for (Unit& unit : units) {
      const AxisSolver::Label label = unit;
      if (unit_of_[label] == kNoUnit && solver_.is_made(label)) {
        unit_of_[label] = static_cast<Unit>(map().units.size());
        map().units.push_back({reason_for(solver_.cause(label))});
      }
      unit = unit_of_[label];
    }
    if (!units.empty()) {
      index->second = static_cast<AxisIndex>(map().axes.size());
      map().axes.push_back(std::move(units));
    }
    return index->second;
  }

  std::vector<Unit> units_of(Id id) {
    const std::optional<AxisIndex> index = index_of(id);
    std::vector<Unit> units = index ? map().axes[*index] : std::vector<Unit>();
    std::erase(units, kNoUnit);
    return units;
  }

  Layout layout_of(const ChannelFacts::Axes& axes) {
    const ChannelFacts::Weight* weight =
        axes.stored == kNoWeight ? nullptr : &facts_.weights[axes.stored];
    Layout layout;
    for (int32_t dim = 0; dim < axes.rank; ++dim) {
      const bool grouped = dim == 1 && weight != nullptr && weight->grouped_axis;
      if (const auto index = index_of(grouped ? *weight->grouped_axis : axes.first + dim)) {
        layout.push_back({*index, dim, grouped ? weight->groups : 1});
      }
    }
    return layout;
  }

  void add_layers() {
    std::set<std::pair<NodeId, AxisIndex>> known;
    for (ChannelMap::Layer layer : facts_.layers) {
      if (const auto index = index_of(layer.axis);
          index && known.emplace(layer.node, *index).second) {
        layer.axis = *index;
        map().layers.push_back(layer);
      }
    }
  }

  /// Sets `role` for the axes of `layout` that have units of `ids`. Returns the units that none
  /// has.
  std::vector<Unit> assign(Layout& layout, bool AxisPlace::* role, std::vector<Id> ids) {
    std::ranges::transform(ids, ids.begin(), [this](Id id) { return solver_.find(id); });
    std::ranges::sort(ids);
    ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
    absl::flat_hash_map<Unit, bool> found;
    for (const Id id : ids) {
      const auto whole = std::ranges::find(layout, index_of(id), &AxisPlace::axis);
      if (whole != layout.end()) {
        // Both axes of a square weight may be one.
        for (AxisPlace& place : layout) {
          place.*role = place.*role || place.axis == whole->axis;
        }
        continue;
      }
      for (const Unit unit : units_of(id)) {
        found.emplace(unit, false);
      }
    }
    for (AxisPlace& place : found.empty() ? std::span<AxisPlace>() : std::span(layout)) {
      for (const Unit unit : map().axes[place.axis]) {
        if (const auto entry = found.find(unit); entry != found.end()) {
          place.*role = entry->second = true;
        }
      }
    }
    std::vector<Unit> missing;
    for (const auto& [unit, present] : found) {
      missing.insert(missing.end(), present ? 0 : 1, unit);
    }
    return missing;
  }

  void add_weights() {
    std::vector<bool> read(map().units.size());
    for (const auto& [id, weight] : facts_.weights) {
      const std::string& name = tree_->weights()[id].name;
      Layout layout = layout_of(weight.axes);
      assign(layout, &AxisPlace::makes, weight.makes);
      if (const auto missing = assign(layout, &AxisPlace::reads, weight.reads); !missing.empty()) {
        map().keep_whole(missing, name + " reads them all with the same numbers");
      }
      for (const AxisPlace& place : layout) {
        for (const Unit unit : map().axes[place.axis]) {
          if (place.reads && unit != kNoUnit) {
            read[unit] = true;
          }
        }
      }
      if (!layout.empty()) {
        map().weights[name] = std::move(layout);
      }
    }
    std::vector<Unit> unread;
    for (Unit unit = 0; unit < std::ssize(read); ++unit) {
      unread.insert(unread.end(), read[unit] ? 0 : 1, unit);
    }
    map().keep_whole(unread, "no layer reads them");
  }

  void add_calls() {
    std::set<std::pair<AxisIndex, int64_t>> balanced;
    for (const auto& [id, parts, address] : facts_.balances) {
      if (const auto index = index_of(id); index && balanced.emplace(*index, parts).second) {
        map().balances.push_back({*index, parts, address});
      }
    }
    for (const auto& [node, macs, ids] : facts_.terms) {
      ChannelMap::Term& term = map().terms.emplace_back(ChannelMap::Term{node, macs});
      for (const Id id : ids) {
        if (const auto index = index_of(id)) {
          term.axes.push_back(*index);
        }
      }
    }
    std::set<std::pair<NodeId, int>> ports;
    for (const auto& [node, port, place] : facts_.readers) {
      if (const auto index = index_of(place.axis); index && ports.emplace(node, port).second) {
        map().readers.push_back({node, port, {*index, place.dim}});
      }
    }
    analysis_.runs = std::move(facts_.runs);
    for (const Node& node : graph_.nodes()) {
      for (const auto& [port, axes] : facts_.nodes[node.id].ports) {
        analysis_.nodes[node.id].ports[port] = layout_of(axes);
      }
      for (const auto& [output, axes] : facts_.nodes[node.id].outputs) {
        analysis_.nodes[node.id].outputs[output] = layout_of(axes);
      }
      for (AnalysedRun& run : analysis_.runs) {
        for (CallArguments& call : run.calls[node.id]) {
          for (CallArguments::Size& size : call.sizes) {
            size.axis = index_of(size.declared.axis.id);
          }
        }
      }
    }
  }

  Graph graph_;
  std::shared_ptr<const ModuleTree> tree_;
  ChannelFacts& facts_;
  AxisSolver& solver_;
  Analysis analysis_;
  std::vector<Unit> unit_of_;
  absl::flat_hash_map<Id, std::optional<AxisIndex>> indices_;
  absl::flat_hash_map<AxisSolver::Cause, int32_t> reasons_;
};

}  // namespace

std::vector<double> scalars_in(std::span<const c10::IValue> values) {
  std::vector<double> scalars;
  for (const c10::IValue& value : values) {
    if (value.isDouble()) {
      scalars.push_back(value.toDouble());
    } else if (value.isTensor() && value.unsafeToTensorImpl()->is_wrapped_number() &&
               value.toTensor().is_floating_point()) {
      scalars.push_back(value.toTensor().item<double>());
    }
  }
  return scalars;
}

Analysis analyse_channels(const Network& net, const AnalysisOptions& options) {
  const bool training_too = training_differs(net);
  ChannelFacts facts;
  for (size_t example = 0; example < options.examples; ++example) {
    trace_channels(net, example, {.bare = options.bare}, facts);
  }
  for (size_t example = 0; training_too && example < options.examples; ++example) {
    trace_training(net, example, options.bare, facts);
  }
  return Summary(net, facts).take();
}

}  // namespace netfold::detail
