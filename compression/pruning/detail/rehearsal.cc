#include <netfold/compression/pruning/detail/rehearsal.h>
#include <netfold/runtime/detail/corrections.h>
#include <netfold/runtime/detail/network_state.h>
#include <netfold/runtime/operators/detail/channel_parts.h>

namespace netfold::detail {
namespace {

/// Of the largest output, for float32 and wider, and for narrower types.
constexpr double kTolerance = 1e-3;
constexpr double kHalfTolerance = 5e-2;

/// Why a rehearsal failed, for shrink to report.
[[noreturn]] void reject(const std::string& cause) { throw std::runtime_error(cause); }

class Rehearsal : public RunObserver {
 public:
  Rehearsal(const Graph& graph, const Analysis& analysis, const Removed& removed)
      : map_(analysis.map), removed_(removed), nodes_(graph.nodes()), measured_(graph.size()) {
    for (const AnalysedRun& run : analysis.runs) {
      for (const auto& [node, calls] : run.calls) {
        std::ranges::for_each(calls, std::bind_front(&Rehearsal::note_slice, this));
      }
    }
  }

  void repeat(const Network& net, const AnalysedRun& analysed) {
    analysed_ = &analysed;
    counts_.assign(nodes_.size(), 0);
    run(net, net.examples().at(analysed.example), analysed.options);
  }

  std::shared_ptr<const Corrections> corrections() const {
    Corrections needed{.slices = learned_.slices};
    for (auto [node, all] : learned_.sizes) {
      std::erase_if(all, [](const Correction& correction) {
        return std::ranges::all_of(correction.values,
                                   [](const auto& pair) { return pair.first == pair.second; });
      });
      if (!all.empty()) {
        needed.sizes[node] = std::move(all);
      }
    }
    return std::make_shared<Corrections>(std::move(needed));
  }

  Graph graph() {
    for (Node& node : nodes_) {
      for (Edge& edge : node.edges) {
        edge.shape = measured_[node.id] ? node.ports[edge.port].shape : edge.shape;
      }
    }
    return Graph(nodes_);
  }

  /// The half-precision tolerance applies if any call had such a result.
  double tolerance() const { return coarse_ ? kHalfTolerance : kTolerance; }

 private:
  void before(const Operator& op, NodeId node, const Arguments& arguments,
              std::span<c10::IValue> values) override {
    // In train mode random numbers, and so sizes, may differ from the analysed run's. What eval
    // mode has shown is therefore left as it is.
    const bool known = node != kNoNode && node < std::ssize(nodes_);
    node_ = known && !(options().training && nodes_[node].runs_in_eval) ? node : kNoNode;
    if (node_ == kNoNode) {
      return;
    }
    const size_t count = counts_[node]++;
    if (const auto calls = analysed_->calls.find(node);
        calls != analysed_->calls.end() && count < calls->second.size()) {
      correct_sizes(op, calls->second[count], values);
      if (!options().training) {
        compare_scalars(calls->second[count], values);
      }
    }
    for (const Argument& argument : arguments.all()) {
      if (!measured_[node] && argument.port < std::ssize(nodes_[node].ports)) {
        measure(nodes_[node].ports[argument.port], argument.slot.tensor());
      }
    }
    values_.assign(values.begin(), values.end());
  }

  void after(const Operator& op, c10::ArrayRef<c10::IValue> results) override {
    if (node_ == kNoNode) {
      return;
    }
    Node& node = nodes_[node_];
    const std::vector<at::Tensor> tensors = tensors_in(results);
    for (size_t i = 0; i < std::min(tensors.size(), node.outputs.size()); ++i) {
      coarse_ = coarse_ || c10::isReducedFloatingType(tensors[i].scalar_type());
      if (!measured_[node_]) {
        measure(node.outputs[i], tensors[i]);
      }
    }
    if (analysed_->example == 0 && !options().training && op.info->work) {
      node.work = counts_[node_] == 1 ? Work() : node.work;
      node.work += op.info->work({op.handle.schema(), values_, results});
    }
    measured_[node_] = true;
    values_.clear();
  }

  void note_slice(const CallArguments& call) {
    for (const auto& [declared, value, axis, leading] : call.sizes) {
      if (axis && leading) {
        learned_.slices[leading->first] = {
            leading->second, map_.kept(*axis, removed_),
            map_.kept(*axis, removed_, 0, declared.end.value_or(-1))};
      }
    }
  }

  static void measure(TensorSpec& spec, const at::Tensor& tensor) {
    const auto shape = shape_of(tensor);
    spec.shape.assign(shape.begin(), shape.end());
  }

  void correct_sizes(const Operator& op, const CallArguments& call, std::span<c10::IValue> values) {
    for (const auto& [declared, value, axis, leading] : call.sizes) {
      const bool changed = axis && map_.kept(*axis, removed_) != declared.axis.size;
      const auto given = read_integer(op.handle.schema(), values, declared.name, declared.element);
      if (!given || (options().training && !changed)) {
        continue;
      }
      const int64_t needed =
          changed
              ? map_.kept(*axis, removed_, declared.begin, declared.end.value_or(-1)) / declared.per
              : value;
      learn(declared, *given, needed);
      if (needed != *given) {
        write_integer(op.handle.schema(), values, declared.name, declared.element, needed);
      }
    }
  }

  void learn(const SizeArgument& declared, int64_t given, int64_t needed) {
    std::vector<Correction>& all = learned_.sizes[node_];
    auto own = std::ranges::find_if(all, [&](const Correction& each) {
      return each.argument == declared.name && each.element == declared.element;
    });
    own = own == all.end() ? all.insert(own, {declared.name, declared.element}) : own;
    const auto known = std::ranges::find(own->values, given, &std::pair<int64_t, int64_t>::first);
    if (known == own->values.end()) {
      own->values.emplace_back(given, needed);
    } else if (known->second != needed) {
      reject(absl::StrCat(nodes_[node_].address, " would need ", known->second, " and ", needed,
                          " for the same ", declared.name));
    }
  }

  /// The outputs alone would hide a scale that follows a width wherever a layer starts at zero.
  void compare_scalars(const CallArguments& call, std::span<const c10::IValue> values) const {
    const std::vector<double> scalars = scalars_in(values);
    for (size_t i = 0; i < std::min(scalars.size(), call.scalars.size()); ++i) {
      if (std::abs(scalars[i] - call.scalars[i]) > tolerance() * std::abs(call.scalars[i])) {
        reject(absl::StrCat("the model gives ", nodes_[node_].address, " the number ", scalars[i],
                            " in place of ", call.scalars[i]));
      }
    }
  }

  const ChannelMap& map_;
  const Removed& removed_;
  std::vector<Node> nodes_;
  std::vector<bool> measured_;
  Corrections learned_;
  bool coarse_ = false;

  const AnalysedRun* analysed_ = nullptr;
  std::vector<size_t> counts_;
  NodeId node_ = kNoNode;
  std::vector<c10::IValue> values_;
};

void compare(const at::Tensor& given, const at::Tensor& expected, double tolerance) {
  if (!std::ranges::equal(shape_of(given), shape_of(expected))) {
    reject("an output changes its shape");
  }
  if (expected.is_meta() || expected.is_nested() || expected.numel() == 0) {
    return;
  }
  const at::Tensor reference = expected.to_dense();
  double margin = 0;
  if (reference.is_floating_point() || reference.is_complex()) {
    // Masks of attention hold the lowest number, or minus infinity.
    const at::Tensor sizes = reference.abs().to(at::kDouble);
    margin = tolerance * sizes.where(sizes.lt(1e30), 0).max().item<double>();
  }
  if (!given.to_dense().allclose(reference, 0, margin, true)) {
    reject("the outputs differ from the masked network's");
  }
}

bool rounds_activation(const Graph& graph, const InsertionCommand& command) {
  const InsertionPoint& point = command.point;
  const bool on_weight = point.kind == PointKind::kWeight ||
                         (point.kind == PointKind::kOperatorPre &&
                          graph.at(point.address).ports[point.port].weight != kNoWeight);
  return !on_weight && command.hook->effect().bits;
}

}  // namespace

Network without_rounding(const Network& net) {
  Network fork = net.fork();
  std::static_pointer_cast<NetworkState>(fork.ptr())
      ->change_hooks(
          [](const Snapshot& snapshot, std::vector<InsertionCommand>& commands) {
            std::erase_if(commands, [&](const InsertionCommand& command) {
              return rounds_activation(snapshot.paths->graph, command);
            });
          },
          Detach::kNo);
  return fork;
}

void rehearse(const Network& shrunk, const Analysis& analysis, const Removed& removed) {
  const Network trial = without_rounding(shrunk);
  Rehearsal rehearsal(shrunk.graph(), analysis, removed);
  const auto correct = [&] {
    trial.tracer()->update([&](Snapshot& next) { next.corrections = rehearsal.corrections(); });
  };
  correct();
  bool training = false;
  for (const AnalysedRun& run : analysis.runs) {
    if (run.options.training && !std::exchange(training, true)) {
      correct();
    }
    rehearsal.repeat(trial, run);
    if (!training && rehearsal.outputs().size() != run.outputs.size()) {
      reject("the number of outputs changes");
    }
    for (size_t i = 0; !training && i < run.outputs.size(); ++i) {
      compare(rehearsal.outputs()[i], run.outputs[i], rehearsal.tolerance());
    }
  }
  shrunk.tracer()->update([&](Snapshot& next) {
    const auto paths = std::make_shared<Paths>(*next.paths);
    paths->graph = rehearsal.graph();
    next.paths = paths;
    next.corrections = rehearsal.corrections();
  });
  if (trial.hooks().list().size() != shrunk.hooks().list().size()) {
    shrunk.dummy_forward();
  }
}

}  // namespace netfold::detail
