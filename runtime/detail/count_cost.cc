#include <netfold/runtime/detail/count_cost.h>
#include <netfold/runtime/detail/released_weights.h>
#include <netfold/runtime/hooks/packed_hook.h>

#include <cmath>

namespace netfold::detail {
namespace {

int bits_of(const std::string& dtype) {
  static const auto widths = [] {
    absl::flat_hash_map<std::string, int> map;
    for (const auto type : {at::kDouble, at::kLong, at::kHalf, at::kBFloat16, at::kShort, at::kChar,
                            at::kByte, at::kBool, at::kComplexFloat}) {
      map[dtype_name(type)] = 8 * static_cast<int>(c10::elementSize(type));
    }
    return map;
  }();
  const auto found = widths.find(dtype);
  return found == widths.end() ? 32 : found->second;
}

// Counts are never negative. Those beyond the range of their type stop at its end.
constexpr int64_t kMost = std::numeric_limits<int64_t>::max();

void add(int64_t& sum, int64_t part) { sum += std::min(part, kMost - sum); }

int64_t times(int64_t count, int64_t factor) {
  return factor > 0 && count > kMost / factor ? kMost : count * factor;
}

int64_t rounded(double count) { return count < 0x1p63 ? std::llround(count) : kMost; }

void add(Cost& sum, const Cost& part) {
  for (int64_t Cost::* count : {&Cost::macs, &Cost::flops, &Cost::pointwise_flops,
                                &Cost::effective_macs, &Cost::bit_operations}) {
    add(sum.*count, part.*count);
  }
  sum.uncounted.insert(sum.uncounted.end(), part.uncounted.begin(), part.uncounted.end());
}

class Counter {
 public:
  explicit Counter(const Snapshot& snapshot)
      : graph_(snapshot.paths->graph),
        tree_(*snapshot.tree),
        plan_(*snapshot.plan),
        masks_(tree_.weights().size()),
        stored_bits_(tree_.weights().size()) {
    for (size_t weight = 0; weight < plan_.weights.size(); ++weight) {
      masks_[weight] = after(plan_.weights[weight], {});
    }
    note_packed(snapshot);
  }

  CostReport run() {
    CostReport report;
    std::vector<Cost> modules(tree_.modules().size());
    for (const Node& node : graph_.nodes()) {
      if (!node.runs_in_eval) {
        continue;
      }
      const Cost& cost = report.nodes[node.address] = node_cost(node);
      for (ModuleId id = tree_.module_around(node.scope); id != kNoModule;
           id = tree_.modules()[id].parent) {
        add(modules[id], cost);
      }
    }
    add_parameters(modules);
    static_cast<Cost&>(report) = modules.at(0);
    for (size_t id = 0; id < modules.size(); ++id) {
      report.module_order.push_back(tree_.modules()[id].scope.path());
      report.modules[report.module_order.back()] = std::move(modules[id]);
    }
    return report;
  }

 private:
  void note_packed(const Snapshot& snapshot) {
    absl::flat_hash_set<const Hook*> counted;
    for (const InsertionCommand& command : *snapshot.commands) {
      const auto* hook = dynamic_cast<const PackedHook*>(command.hook.get());
      if (hook == nullptr) {
        continue;
      }
      const Node& node = graph_.at(command.point.address);
      packed_bits_[{node.id, command.point.port}] = hook->effect().bits;
      if (counted.insert(hook).second) {
        for (const at::Tensor& buffer : hook->buffers()) {
          packed_bytes_[node.ports[command.point.port].weight] +=
              static_cast<int64_t>(buffer.nbytes());
        }
      }
    }
    if (!counted.empty()) {
      replaced_ = replaced_weights(snapshot);
    }
  }

  HookEffect after(const Chain& chain, HookEffect effect) {
    for (const Site* site : chain) {
      const HookEffect own = site->hook->effect();
      work_shares_.insert(own.work_shares.begin(), own.work_shares.end());
      effect = {effect.density * own.density, own.bits ? own.bits : effect.bits};
    }
    return effect;
  }

  HookEffect effect_at(const Node& node, size_t index) {
    const Port& port = node.ports[index];
    HookEffect effect = port.weight == kNoWeight ? HookEffect() : masks_[port.weight];
    if (plan_.guarded[node.id] && index < plan_.nodes[node.id].pre.size()) {
      effect = after(plan_.nodes[node.id].pre[index], effect);
    }
    if (const auto packed = packed_bits_.find({node.id, index}); packed != packed_bits_.end()) {
      effect.bits = packed->second;
    }
    effect.bits = effect.bits.value_or(bits_of(port.dtype));
    return effect;
  }

  Cost node_cost(const Node& node) {
    Cost cost{node.work.macs, times(node.work.macs, 2), node.work.pointwise_flops};
    if (node.uncounted) {
      cost.uncounted.push_back(node.address);
    }
    double weights = 0;
    double kept = 0;
    int weight_bits = 0;
    int activation_bits = 0;
    for (size_t index = 0; index < node.ports.size(); ++index) {
      const Port& port = node.ports[index];
      const auto size = static_cast<double>(c10::multiply_integers(port.shape));
      const HookEffect effect = effect_at(node, index);
      const int bits = effect.bits.value_or(0);
      if (port.weight != kNoWeight && !is_transparent(node.metatype)) {
        add(cost.parameters, tree_.weights()[port.weight].is_parameter ? rounded(size) : 0);
        stored_bits_[port.weight] = std::max(stored_bits_[port.weight], bits);
      }
      if (port.channel_axis) {
        weights += size;
        kept += size * effect.density;
        weight_bits = std::max(weight_bits, bits);
      } else if (port.operand && port.weight == kNoWeight) {
        activation_bits = std::max(activation_bits, bits);
      }
    }
    const auto share = work_shares_.find(node.address);
    cost.effective_macs =
        rounded(static_cast<double>(cost.macs) * (weights == 0 ? 1 : kept / weights) *
                (share == work_shares_.end() ? 1 : share->second));
    const int bit_products = (weight_bits == 0 ? activation_bits : weight_bits) *
                             (activation_bits == 0 ? weight_bits : activation_bits);
    cost.bit_operations = times(cost.effective_macs, bit_products);
    return cost;
  }

  int64_t stored_bytes(size_t id) const {
    const at::Tensor& tensor = tree_.weights()[id].tensor;
    if (const auto packed = packed_bytes_.find(id); packed != packed_bytes_.end()) {
      const bool replaced = std::ranges::binary_search(replaced_, packed->first);
      return packed->second + (replaced ? 0 : static_cast<int64_t>(tensor.nbytes()));
    }
    const auto native = static_cast<int>(8 * tensor.element_size());
    const int bits = stored_bits_[id] == 0 ? native : std::min(stored_bits_[id], native);
    const auto size = static_cast<double>(tensor.numel());
    return std::llround(
        std::ceil(std::min(size * bits, size * masks_[id].density * bits + size) / 8));
  }

  void add_parameters(std::vector<Cost>& modules) const {
    std::vector<size_t> counted(modules.size(), tree_.weights().size());
    for (size_t id = 0; id < tree_.weights().size(); ++id) {
      const WeightInfo& weight = tree_.weights()[id];
      for (ModuleId owner : weight.owners) {
        for (; weight.is_parameter && owner != kNoModule && std::exchange(counted[owner], id) != id;
             owner = tree_.modules()[owner].parent) {
          modules[owner].parameters += weight.tensor.numel();
          modules[owner].stored_bytes += stored_bytes(id);
        }
      }
    }
  }

  const Graph& graph_;
  const ModuleTree& tree_;
  const HookPlan& plan_;
  /// The effect of each weight's own hooks.
  std::vector<HookEffect> masks_;
  /// The widest form in which an operator reads each weight; 0 if none does.
  std::vector<int> stored_bits_;
  absl::flat_hash_map<std::string, double> work_shares_;
  absl::flat_hash_map<std::pair<NodeId, size_t>, std::optional<int>> packed_bits_;
  absl::flat_hash_map<WeightId, int64_t> packed_bytes_;
  /// In order.
  std::vector<WeightId> replaced_;
};

}  // namespace

CostReport count_cost(const Snapshot& snapshot) {
  CostReport report = Counter(snapshot).run();
  absl::flat_hash_set<const void*> counted;
  for (const InsertionCommand& command : *snapshot.commands) {
    for (const at::Tensor& parameter : command.hook->parameters()) {
      if (counted.insert(parameter.unsafeGetTensorImpl()).second) {
        report.compression_parameters += parameter.numel();
        report.stored_bytes += static_cast<int64_t>(parameter.nbytes());
      }
    }
  }
  return report;
}

}  // namespace netfold::detail
