#include <c10/util/ScopeExit.h>
#include <netfold/compression/pruning/detail/channel_trace.h>
#include <netfold/compression/pruning/detail/traced_tensors.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/corrections.h>
#include <netfold/runtime/operators/detail/channel_parts.h>

namespace netfold::detail {
namespace {

using Id = AxisSolver::Id;

/// Enough of a call to tell later whether the model's outputs depend on it.
struct Flow {
  NodeId node = kNoNode;
  std::vector<int32_t> read;
  std::vector<int32_t> written;
  std::vector<Id> reduced;
  /// It gives a number, or changes a weight.
  bool has_effect = false;
};

class ChannelTracer : public RunObserver, private Channels {
 public:
  ChannelTracer(const Network& net, ChannelFacts& facts, bool costed)
      : graph_(net.graph()),
        tree_(net.modules()),
        facts_(facts),
        solver_(facts.solver),
        tensors_(facts, *tree_),
        costed_(costed) {}

  absl::flat_hash_map<NodeId, std::vector<CallArguments>> calls;

  /// A reduction holds its channels only if its result is used: attention layers average their
  /// heads' weights for callers who mostly drop them.
  void settle_reductions() {
    std::vector<bool> used(tensors_.storage_count(), results_.empty());
    for (const int32_t storage : results_) {
      used[storage] = true;
    }
    for (auto flow = flows_.rbegin(); flow != flows_.rend(); ++flow) {
      if (!flow->has_effect &&
          std::ranges::none_of(flow->written, [&](int32_t storage) { return used[storage]; })) {
        continue;
      }
      for (const int32_t storage : flow->read) {
        used[storage] = true;
      }
      for (const Id axis : flow->reduced) {
        solver_.keep_whole(axis, facts_.explain(flow->node, "reduces across them"));
      }
    }
  }

 private:
  struct Given {
    int port;
    TracedTensor traced;
  };

  at::Tensor input(const at::Tensor& tensor) override {
    at::Tensor given = RunObserver::input(tensor);
    TracedTensor& traced = tensors_.knows(given) ? tensors_.find(given) : tensors_.add(given);
    traced.activation = true;
    tensors_.keep_whole(traced, facts_.explain(kNoNode, "they meet an input of the model"));
    return given;
  }

  void output(const at::Tensor& tensor) override {
    RunObserver::output(tensor);
    const TracedTensor& traced = tensors_.find(tensor);
    tensors_.keep_whole(traced, facts_.explain(kNoNode, "they are an output of the model"));
    results_.push_back(traced.storage);
  }

  void replaced(const at::Tensor& original, const at::Tensor& replacement) override {
    const TracedTensor traced = tensors_.find(original);
    results_.push_back(traced.storage);
    if (std::ranges::equal(shape_of(original), shape_of(replacement))) {
      tensors_.add_like(replacement, traced);
    } else {
      tensors_.keep_whole(traced, facts_.explain(kNoNode, "a module's hook reshapes them"));
    }
  }

  void before(const Operator& op, NodeId node, const Arguments& arguments,
              std::span<c10::IValue> values) override {
    values_.assign(values.begin(), values.end());
    flows_.push_back({node});
    given_.clear();
    for (const Argument& argument : arguments.all()) {
      const TracedTensor& traced = tensors_.find(argument.slot.tensor());
      given_.push_back({argument.port, traced});
      flows_.back().read.push_back(traced.storage);
      if (argument.declared->written) {
        flows_.back().written.push_back(traced.storage);
        flows_.back().has_effect = flows_.back().has_effect || traced.axes.stored != kNoWeight;
      }
      if (traced.axes.stored != kNoWeight) {
        ++facts_.weights[traced.axes.stored].uses;
      }
    }
    if (op.writes_metadata && values_[0].isTensor()) {
      // The rule needs the shape from before the call.
      values_[0] = values_[0].toTensor().alias();
      tensors_.add_like(values_[0].toTensor(), given_.at(0).traced);
    }
  }

  void after(const Operator& op, c10::ArrayRef<c10::IValue> results) override {
    const OperatorCall call{op.handle.schema(), values_, results};
    call_ = &call;
    const auto release = c10::make_scope_exit([this] { values_.clear(); });
    const std::vector<TracedTensor*> made = add_results(op, results);
    named_.clear();
    work_axes_.clear();
    is_layer_ = false;
    arguments_ = {.scalars = scalars_in(values_)};
    if (op.info->channels && all_strided(values_) && all_strided(results)) {
      op.info->channels(call, *this);
    }
    keep_unnamed_whole(op, made);
    for (TracedTensor* traced : made) {
      traced->deep = traced->deep || is_layer_;
    }
    if (node() != kNoNode) {
      note_node(op, made);
    }
  }

  NodeId node() const { return flows_.back().node; }

  static bool all_strided(c10::ArrayRef<c10::IValue> values) {
    return std::ranges::all_of(tensors_in(values), [](const at::Tensor& tensor) {
      return tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_quantized();
    });
  }

  /// What the call's results have from its arguments.
  TracedTensor inheritance(const Operator& op) const {
    TracedTensor heir;
    const auto standing = [&](WeightId id) {
      const WeightInfo& weight = tree_->weights()[id];
      return std::pair(weight.is_parameter, weight.tensor.numel());
    };
    for (const auto& [port, traced] : given_) {
      heir.activation = heir.activation || traced.activation;
      heir.deep = heir.deep || traced.deep;
      if (traced.source != kNoWeight &&
          (heir.source == kNoWeight || standing(traced.source) > standing(heir.source))) {
        heir.source = traced.source;
        const bool keeps_zeros =
            op.name == "mul" || (port == 0 && (op.transparent || op.name == "div"));
        heir.shows_zeros = traced.shows_zeros && keeps_zeros;
      }
    }
    return heir;
  }

  std::vector<TracedTensor*> add_results(const Operator& op, c10::ArrayRef<c10::IValue> results) {
    const TracedTensor heir = inheritance(op);
    std::vector<TracedTensor*> made;
    for (const at::Tensor& tensor : tensors_in(results)) {
      const bool known = !op.writes_metadata && tensors_.knows(tensor);
      TracedTensor& traced = known ? tensors_.find(tensor) : tensors_.add(tensor);
      if (traced.axes.stored == kNoWeight) {
        traced.source = heir.source;
        traced.shows_zeros = heir.shows_zeros;
        traced.activation = heir.activation;
        traced.deep = heir.deep;
      }
      flows_.back().written.push_back(traced.storage);
      made.push_back(&traced);
    }
    flows_.back().has_effect =
        flows_.back().has_effect || made.empty() || op.info->metatype == Metatype::kUnknown;
    return made;
  }

  void keep_unnamed_whole(const Operator& op, const std::vector<TracedTensor*>& made) {
    std::optional<AxisSolver::Cause> cause;
    const auto check = [&](const TracedTensor& traced) {
      for (Id axis = traced.axes.first; axis < traced.axes.first + traced.axes.rank; ++axis) {
        if (solver_.size(axis) <= 1 || named_.contains(axis)) {
          continue;
        }
        if (!cause) {
          cause =
              op.info->channels
                  ? facts_.explain(node(), "needs all of them")
                  : facts_.explain(
                        node(), "is the operator " + op.name + ", which has no channel rule", true);
        }
        solver_.keep_whole(axis, *cause);
      }
    };
    for (const Given& given : given_) {
      check(given.traced);
    }
    for (const TracedTensor* traced : made) {
      check(*traced);
    }
  }

  void note_node(const Operator& op, const std::vector<TracedTensor*>& made) {
    calls[node()].push_back(std::move(arguments_));
    if (const auto [axes, first] = facts_.nodes.try_emplace(node()); first) {
      for (const auto& [port, traced] : given_) {
        axes->second.ports.emplace(port, traced.axes);
      }
      for (const TracedTensor* traced : made) {
        axes->second.outputs.emplace(axes->second.outputs.size(), traced->axes);
      }
    }
    const int64_t macs = costed_ && op.info->work ? op.info->work(*call_).macs : 0;
    if (macs > 0) {
      for (int32_t dim = 0; !made.empty() && dim < made[0]->axes.rank; ++dim) {
        work_axes_.push_back(made[0]->axes.first + dim);
      }
      facts_.terms.push_back({node(), macs, work_axes_});
    }
  }

  Id name(Axis axis) {
    named_.insert(axis.id);
    return axis.id;
  }

  Axis axis(const at::Tensor& tensor, int64_t dim) override {
    const ChannelFacts::Axes& axes = tensors_.find(tensor).axes;
    if (dim < -axes.rank || dim >= axes.rank) {
      throw Error("filter_pruning", c10::str("the channel rule of ", call_->schema.name(),
                                             " asks for axis ", dim, " of ", axes.rank, "."));
    }
    const Id id = axes.first + static_cast<Id>(dim < 0 ? dim + axes.rank : dim);
    return {id, solver_.size(id)};
  }

  Axis grouped_axis(const at::Tensor& weight, int64_t groups) override {
    const Axis own = axis(weight, 1);
    if (groups == 1) {
      return own;
    }
    const WeightId stored = tensors_.find(weight).axes.stored;
    const int64_t size = own.size * groups;
    if (ChannelFacts::Weight* facts = stored == kNoWeight ? nullptr : &facts_.weights[stored];
        facts != nullptr && (!facts->grouped_axis || facts->groups == groups)) {
      facts->grouped_axis = facts->grouped_axis ? *facts->grouped_axis : solver_.add(size);
      facts->groups = groups;
      ++facts->grouped_uses;
      name(own);
      return {*facts->grouped_axis, size};
    }
    const Axis all{solver_.add(size), size};
    link(all, own, [each = own.size](int64_t i) { return i % each; });
    return all;
  }

  bool is_weight(const at::Tensor& tensor) override { return tensors_.find(tensor).is_weight(); }

  void same(Axis a, Axis b) override {
    if (a.size == b.size) {
      solver_.same(name(a), name(b));
    } else if (a.size != 1 && b.size != 1) {
      keep_whole(a, "needs all of them");
      keep_whole(b, "needs all of them");
    }
  }

  void link(Axis from, Axis to, std::function<int64_t(int64_t)> position) override {
    solver_.link(name(from), name(to), std::move(position));
  }

  void reshape(const at::Tensor& from, const at::Tensor& to) override {
    const auto ids = [&](const at::Tensor& tensor) {
      std::vector<Id> all;
      for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
        all.push_back(name(axis(tensor, dim)));
      }
      return all;
    };
    if (from.numel() == to.numel() && from.numel() > 0) {
      solver_.reshape(ids(from), ids(to),
                      facts_.explain(node(), "folds them into an axis with other channels"));
    }
  }

  void balance(Axis axis, int64_t parts) override {
    if (parts > 1 && axis.size % parts == 0) {
      facts_.balances.push_back(
          {axis.id, parts, node() == kNoNode ? call_->schema.name() : graph_[node()].address});
    }
  }

  void keep_whole(Axis axis, std::string_view why) override {
    if (axis.size > 1) {
      solver_.keep_whole(name(axis), facts_.explain(node(), why));
    }
  }

  void reduce(Axis axis) override { flows_.back().reduced.push_back(name(axis)); }

  void makes(const at::Tensor& weight, Axis axis) override {
    const TracedTensor& traced = tensors_.find(weight);
    if (!traced.is_weight() || !tree_->weights()[traced.source].is_parameter || node() == kNoNode) {
      return;
    }
    is_layer_ = true;
    solver_.made(axis.id);
    facts_.weights[traced.source].makes.push_back(axis.id);
    const auto is_deep = [](const Given& given) {
      return given.traced.deep && given.traced.activation;
    };
    facts_.layers.push_back({node(), axis.id, std::ranges::none_of(given_, is_deep),
                             std::ranges::any_of(integers(call_->argument("stride")),
                                                 [](int64_t stride) { return stride > 1; })});
  }

  void reads(const at::Tensor& weight, Axis axis) override {
    const TracedTensor& traced = tensors_.find(weight);
    if (!traced.is_weight() || !traced.shows_zeros) {
      keep_whole(axis, "sums over them with a weight that is computed, so no mask can stop them");
      return;
    }
    facts_.weights[traced.source].reads.push_back(name(axis));
    work_axes_.push_back(axis.id);
    for (const auto& [port, other] : given_) {
      for (int32_t dim = 0; other.activation && node() != kNoNode && dim < other.axes.rank; ++dim) {
        if (solver_.find(other.axes.first + dim) == solver_.find(axis.id)) {
          facts_.readers.push_back({node(), port, {axis.id, dim}});
          return;
        }
      }
    }
  }

  void fails_at_zero(const at::Tensor& tensor) override {
    for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
      facts_.needing_values.push_back(axis(tensor, dim).id);
    }
  }

  void counts(SizeArgument argument) override {
    if (const auto value = read_integer(call_->schema, values_, argument.name, argument.element)) {
      name(argument.axis);
      arguments_.sizes.push_back({std::move(argument), *value});
      if (call_->schema.name() == "aten::slice" && arguments_.sizes[0].declared.name == "end") {
        arguments_.sizes[0].leading = {flows_.size() < 2 ? kNoNode : flows_.end()[-2].node,
                                       named_dims(*call_, "dim")[0]};
      }
    }
  }

  Graph graph_;
  std::shared_ptr<const ModuleTree> tree_;
  ChannelFacts& facts_;
  AxisSolver& solver_;
  TracedTensors tensors_;
  bool costed_;
  std::vector<Flow> flows_;
  /// The storages of the outputs.
  std::vector<int32_t> results_;

  // Of the call that is running.
  std::vector<c10::IValue> values_;
  std::vector<Given> given_;
  const OperatorCall* call_ = nullptr;
  absl::flat_hash_set<Id> named_;
  std::vector<Id> work_axes_;
  CallArguments arguments_;
  bool is_layer_ = false;
};

}  // namespace

AxisSolver::Cause ChannelFacts::explain(NodeId node, std::string_view text, bool telling) {
  if (explanations.empty() || explanations.back().node != node ||
      explanations.back().text != text) {
    explanations.push_back({node, std::string(text)});
  }
  return static_cast<AxisSolver::Cause>(explanations.size()) - 1 +
         (telling ? 0 : AxisSolver::kOrdinary);
}

void trace_channels(const Network& net, size_t example, const RunOptions& options,
                    ChannelFacts& facts) {
  ChannelTracer tracer(net, facts, example == 0 && !options.training);
  const auto settle = c10::make_scope_exit([&] { tracer.settle_reductions(); });
  tracer.run(net, net.examples().at(example), options);
  facts.runs.push_back({example, options, std::move(tracer.calls), tracer.outputs()});
}

}  // namespace netfold::detail
