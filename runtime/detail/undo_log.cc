#include <ATen/Context.h>
#include <c10/core/InferenceMode.h>
#include <netfold/runtime/detail/undo_log.h>
#include <netfold/runtime/hooks/detail/weight_cache.h>
#include <netfold/runtime/suspend_tracing.h>

namespace netfold::detail {

UndoLog::UndoLog(const ModuleTree& tree) {
  const SuspendTracing suspended;
  std::vector<at::Device> devices{at::kCPU};
  for (const WeightInfo& weight : tree.weights()) {
    if (weight.tensor.defined()) {
      const c10::InferenceMode mode(weight.tensor.is_inference());
      views_.emplace_back(weight.tensor, weight.tensor.variable_data());
    }
    if (weight.tensor.defined() && !weight.tensor.is_meta() &&
        !std::ranges::contains(devices, weight.tensor.device())) {
      devices.push_back(weight.tensor.device());
    }
  }
  for (const at::Device& device : devices) {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const std::scoped_lock lock(generator.mutex());
    generators_.emplace_back(generator, generator.get_state());
  }
}

UndoLog::~UndoLog() {
  const SuspendTracing suspended;
  for (const Saved& saved : saved_) {
    const c10::InferenceMode mode(saved.view.is_inference());
    const at::NoGradGuard no_grad;
    saved.view.copy_(saved.values);
  }
  for (const auto& [weight, view] : views_) {
    if (!same_view(weight, view)) {
      const c10::InferenceMode mode(weight.is_inference());
      weight.set_data(view);
    }
  }
  for (auto& [generator, state] : generators_) {
    const std::scoped_lock lock(generator.mutex());
    generator.set_state(state);
  }
}

void UndoLog::save(const at::Tensor& weight) {
  if (known_.insert(weight.unsafeGetTensorImpl()).second) {
    const at::Tensor view = weight.variable_data();
    saved_.push_back({view, view.clone()});
  }
}

void UndoLog::before_call(const Operator& op, const Arguments& arguments, const c10::Stack& stack,
                          const ModuleTree& tree) {
  const bool updates_buffers =
      op.info->metatype == Metatype::kUnknown ||
      (op.updates_buffers_if >= 0 &&
       torch::jit::peek(stack, op.updates_buffers_if, op.argument_count).toBool());
  if (!op.writes && !updates_buffers) {
    return;
  }
  for (const Argument& argument : arguments.all()) {
    if (!argument.declared->written && argument.info.weight == kNoWeight) {
      continue;
    }
    const at::Tensor& tensor = argument.slot.tensor();
    WeightId id = tree.weight_of(tensor);
    id = id == kNoWeight ? tree.weight_aliased_by(tensor) : id;
    if (id != kNoWeight &&
        (argument.declared->written || (updates_buffers && !tree.weights()[id].is_parameter))) {
      save(tree.weights()[id].tensor);
    }
  }
}

}  // namespace netfold::detail
