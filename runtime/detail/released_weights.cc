#include <ATen/ops/full.h>
#include <c10/core/InferenceMode.h>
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

}  // namespace netfold::detail
