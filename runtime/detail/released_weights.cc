#include <ATen/ops/full.h>
#include <c10/core/InferenceMode.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/released_weights.h>
#include <netfold/runtime/hooks/packed_hook.h>

#include <set>

namespace netfold::detail {

at::Tensor placeholder(at::IntArrayRef sizes, const at::TensorOptions& options) {
  return at::full({}, std::numeric_limits<double>::quiet_NaN(), options).expand(sizes);
}

bool is_released(const at::Tensor& weight) {
  return weight.defined() && weight.layout() == at::kStrided && !weight.is_nested() &&
         !weight.is_meta() && weight.is_floating_point() && weight.dim() == 2 &&
         weight.numel() > 0 && weight.stride(0) == 0 && weight.stride(1) == 0 &&
         weight[0][0].isnan().item<bool>();
}

void release(const at::Tensor& weight) {
  const c10::InferenceMode mode(weight.is_inference());
  weight.set_data(placeholder(weight.sizes(), weight.options()));
  weight.mutable_grad().reset();
}

std::vector<WeightId> replaced_weights(const Snapshot& snapshot) {
  const Graph& graph = snapshot.paths->graph;
  const std::vector<WeightInfo>& weights = snapshot.tree->weights();
  std::set<std::pair<NodeId, int>> packed_ports;
  for (const InsertionCommand& command : *snapshot.commands) {
    if (dynamic_cast<const PackedHook*>(command.hook.get()) != nullptr) {
      packed_ports.emplace(graph.at(command.point.address).id, command.point.port);
    }
  }
  std::set<WeightId> packed;
  std::set<WeightId> needed;
  for (const Node& node : graph.nodes()) {
    for (int index = 0; std::cmp_less(index, node.ports.size()); ++index) {
      const Port& port = node.ports[index];
      if (port.weight == kNoWeight || !port.present ||
          (is_transparent(node.metatype) && index == 0)) {
        continue;
      }
      const at::Tensor& weight = weights[port.weight].tensor;
      const bool whole = weight.defined() && weight.dim() == 2 &&
                         c10::multiply_integers(port.shape) == weight.numel();
      (whole && packed_ports.contains({node.id, index}) ? packed : needed).insert(port.weight);
    }
  }
  std::vector<WeightId> replaced;
  std::ranges::set_difference(packed, needed, std::back_inserter(replaced));
  return replaced;
}

absl::flat_hash_set<std::string> packed_points(const Snapshot& snapshot) {
  absl::flat_hash_set<std::string> points;
  for (const InsertionCommand& command : *snapshot.commands) {
    if (dynamic_cast<const PackedHook*>(command.hook.get()) != nullptr) {
      const Port& port = snapshot.paths->graph.at(command.point.address).ports[command.point.port];
      points.insert(command.point.str());
      if (port.weight != kNoWeight) {
        points.insert(InsertionPoint::weight(snapshot.tree->weights()[port.weight].name).str());
      }
    }
  }
  return points;
}

void require_still_packed(const Snapshot& last, const Snapshot& next) {
  if (std::ranges::none_of(last.tree->weights(), is_released, &WeightInfo::tensor)) {
    return;
  }
  const std::vector<WeightId> packed = replaced_weights(next);
  for (const WeightId id : replaced_weights(last)) {
    const WeightInfo& weight = last.tree->weights()[id];
    const WeightId now = next.tree->find_weight(weight.name);
    if (now != kNoWeight && is_released(next.tree->weights()[now].tensor) &&
        !std::ranges::binary_search(packed, now)) {
      throw Error("Network", "after this change \"" + weight.name +
                                 "\" would be read in float, but it has been released.");
    }
  }
}

void require_finished_where_packed(const Snapshot& snapshot,
                                   const Controller::Algorithms& algorithms) {
  const absl::flat_hash_set<std::string> packed = packed_points(snapshot);
  if (packed.empty()) {
    return;
  }
  for (const auto& algorithm : algorithms) {
    if (algorithm->stage() == Stage::kFull) {
      continue;
    }
    const std::string name = algorithm->statistics().algorithm;
    for (const InsertionCommand& command : *snapshot.commands) {
      if (command.owner == name && packed.contains(command.point.str())) {
        throw Error("commit", name + " has not reached its target, and could not go on at " +
                                  command.point.str() +
                                  " once that weight is packed. Finish its schedule first, or "
                                  "start it at its target.");
      }
    }
  }
}

}  // namespace netfold::detail
