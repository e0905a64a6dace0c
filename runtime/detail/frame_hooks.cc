#include <netfold/runtime/detail/frame.h>
#include <netfold/runtime/suspend_tracing.h>

namespace netfold::detail {
namespace {

const Chain* chain_at(const std::vector<Chain>& chains, size_t index) {
  return index < chains.size() && !chains[index].empty() ? &chains[index] : nullptr;
}

/// Whoever called the model, or the model itself, still holds it after the forward.
bool outlives_forward(const TensorInfo& info, const Graph& graph) {
  const Value source = info.origin.source;
  return source.is_node() ? graph[source.node].metatype == Metatype::kInput
                          : source.node != Value::kUnseen;
}

}  // namespace

void Frame::dispatch(const Operator& op, c10::DispatchKeySet keys, c10::Stack& stack) {
  if (outer_) {
    outer_->intercept(op, keys, stack);
  } else if (keys.empty()) {
    op.handle.callBoxed(stack);
  } else {
    op.handle.redispatchBoxed(keys, &stack);
  }
}

void Frame::inherit_outside(const at::Tensor& replacement, const at::Tensor& original,
                            bool written) {
  for (Frame* frame = outer_.get(); frame != nullptr; frame = frame->outer_.get()) {
    const std::scoped_lock lock(frame->mutex_);
    const TensorInfo info = frame->tensors_.find(original, frame->tree());
    if (written) {
      frame->tensors_.write(replacement, info);
    } else {
      frame->tensors_.add(replacement, info, true);
    }
  }
}

at::Tensor Frame::run_hooks(const Chain& chain, const at::Tensor& tensor, const TensorInfo& info,
                            Fate fate) {
  at::Tensor result = hooks_.run(chain, tensor, info, fate);
  if (outer_ && !result.is_same(tensor)) {
    inherit_outside(result, tensor, false);
  }
  return result;
}

void Frame::run_weight_hooks(const Operator& op) {
  for (const Argument& argument : arguments_.all()) {
    const TensorInfo& info = argument.info;
    const Chain* chain = chain_at(snapshot_->plan->weights, info.weight);
    if (chain == nullptr || !info.is_stored_weight() || argument.declared->written) {
      continue;
    }
    const at::Tensor given = argument.slot.tensor();
    const WeightInfo& weight = tree().weights()[info.weight];
    at::Tensor result;
    if (same_view(given, weight.tensor) || storage_of(given) != storage_of(weight.tensor)) {
      result = run_hooks(*chain, given, info, {});
    } else {
      // A view of the weight that was taken before the forward: show the same of the hooks' result.
      const at::Tensor whole = given.requires_grad() ? weight.tensor : weight.tensor.detach();
      result = whole.new_empty_strided(whole.sizes(), whole.strides())
                   .copy_(hooks_.run(*chain, whole, info, {}))
                   .as_strided(given.sizes(), given.strides(),
                               given.storage_offset() - whole.storage_offset());
      inherit_outside(result, given, false);
    }
    if (op.info->metatype == Metatype::kView) {
      severed_.add(given, true, result, weight.name);
    }
    argument.slot.replace(std::move(result));
  }
}

void Frame::run_pre_hooks(NodeId node) {
  const std::vector<Port>& ports = snapshot_->paths->graph[node].ports;
  for (const Argument& argument : arguments_.all()) {
    if (const Chain* chain = chain_at(snapshot_->plan->nodes[node].pre, argument.port)) {
      const Fate fate{ports[argument.port].overwritten || argument.declared->written, false};
      argument.slot.replace(run_hooks(*chain, argument.slot.tensor(), argument.info, fate));
    }
  }
}

void Frame::run_post_hooks(NodeId node, size_t results, c10::Stack& stack, bool keeps_results) {
  const std::vector<Chain>& chains = snapshot_->plan->nodes[node].post;
  if (chains.empty()) {
    return;
  }
  const auto slots = result_slots(stack, results);
  for (size_t output = 0; output < slots.size(); ++output) {
    if (const Chain* chain = chain_at(chains, output)) {
      const Fate fate{false,
                      keeps_results && snapshot_->paths->graph[node].outputs[output].overwritten};
      const TensorInfo info{{}, calls_};
      slots[output].replace(run_hooks(*chain, slots[output].tensor(), info, fate));
    }
  }
}

/// Returns true if a hook has put its own result in the operator's place.
bool Frame::run_call_hooks(const Operator& op, NodeId node, c10::Stack& stack) {
  for (const auto& hook : snapshot_->plan->nodes[node].calls) {
    at::Tensor result = hook->rewrite(op.handle.schema(), std::span(stack).last(op.argument_count));
    if (result.defined()) {
      if (!arguments_.all().empty()) {
        inherit_outside(result, arguments_.all()[0].slot.tensor(), false);
      }
      if (hook->absorbed()) {
        // Whatever writes the result, a later reader of the input must still show as one.
        TensorInfo input = arguments_.all()[0].info;
        input.call = std::numeric_limits<int32_t>::max();
        tensors_.add(arguments_.all()[0].slot.tensor(), input, true);
      }
      torch::jit::drop(stack, op.argument_count);
      stack.emplace_back(std::move(result));
      return true;
    }
  }
  return false;
}

void Frame::check_absorbed(const Call& call, const Match& match) const {
  const HookPlan& plan = *snapshot_->plan;
  const Graph& graph = snapshot_->paths->graph;
  for (const CallInput& input : call.inputs) {
    const auto pair = plan.absorbing.find(input.origin.producer.node);
    if (pair != plan.absorbing.end() && pair->second != match.node) {
      refuse_to_part(graph[pair->second]);
    }
  }
  const auto pair = plan.absorbed.find(match.node);
  if (pair != plan.absorbed.end() &&
      (call.inputs.empty() || call.inputs[0].origin.producer.node != pair->second)) {
    refuse_to_part(graph[match.node]);
  }
}

// A hook may change which dispatch keys the arguments bring, so hooked calls pass none on.
void Frame::dispatch_hooked(const Operator& op, NodeId node, c10::Stack& stack) {
  const bool may_view = op.info->metatype == Metatype::kView && !arguments_.all().empty();
  const at::Tensor base = may_view ? arguments_.all()[0].slot.tensor() : at::Tensor();
  run_pre_hooks(node);
  const at::Tensor viewed = may_view ? arguments_.all()[0].slot.tensor() : at::Tensor();
  if (!run_call_hooks(op, node, stack)) {
    dispatch(op, {}, stack);
  }
  const auto is_view = [&](const Slot& slot) {
    return storage_of(slot.tensor()) == storage_of(viewed);
  };
  const bool views = may_view && std::ranges::any_of(result_slots(stack, op.result_count), is_view);
  run_post_hooks(node, op.result_count, stack, true);
  if (views) {
    const Graph& graph = snapshot_->paths->graph;
    for (const Slot& result : result_slots(stack, op.result_count)) {
      severed_.add(base, outlives_forward(arguments_.all()[0].info, graph), result.tensor(),
                   graph[node].address);
    }
  }
}

/// The operator works on tensors of its own, and once its hooks have run one copy writes each
/// original. Copying over the operator's own result would break a backward that needs it.
void Frame::dispatch_in_place(const Operator& op, NodeId node, const Tensors& written,
                              c10::Stack& stack) {
  run_pre_hooks(node);
  absl::InlinedVector<Slot, 2> targets;
  for (const Argument& argument : arguments_.all()) {
    if (argument.declared->written) {
      targets.push_back(argument.slot);
    }
  }
  const std::vector<Chain>& post = snapshot_->plan->nodes[node].post;
  const auto is_same = [](const Slot& slot, const at::Tensor& t) {
    return slot.tensor().is_same(t);
  };
  if (op.writes_metadata || (post.empty() && std::ranges::equal(targets, written, is_same))) {
    dispatch(op, {}, stack);
    return;
  }
  const auto write_back = [this](const at::Tensor& original, const at::Tensor& result) {
    if (original.numel() == 0 && original.sizes() != result.sizes()) {
      original.resize_(result.sizes());  // An empty `out` argument.
    }
    original.copy_(result);
    inherit_outside(original, result, true);
  };
  if (op.out_of_place) {
    // The backward may need the arguments as they are now.
    for (const Argument& argument : arguments_.all()) {
      const at::Tensor& tensor = argument.slot.tensor();
      if (at::GradMode::is_enabled() && storage_of(tensor) == storage_of(written[0])) {
        at::Tensor copy = tensor.clone();
        inherit_outside(copy, tensor, false);
        argument.slot.replace(std::move(copy));
      }
    }
    dispatch(digest(*op.out_of_place), {}, stack);
    run_post_hooks(node, 1, stack, false);
    write_back(written[0], stack.back().toTensor());
    stack.back() = written[0];
    return;
  }
  Tensors copies;
  for (const Slot& target : targets) {
    copies.push_back(target.tensor().clone());
    inherit_outside(copies.back(), target.tensor(), false);
    target.replace(copies.back());
  }
  dispatch(op, {}, stack);
  // Written arguments that the operator does not return count as its further outputs.
  size_t count = op.result_count;
  const auto returned = [&](const at::Tensor& copy) {
    const auto slots = result_slots(stack, count);
    return static_cast<size_t>(
        std::ranges::find_if(slots, [&](const Slot& slot) { return is_same(slot, copy); }) -
        slots.begin());
  };
  std::vector<size_t> outputs;
  for (const at::Tensor& copy : copies) {
    outputs.push_back(returned(copy));
    if (outputs.back() == result_slots(stack, count).size()) {
      stack.emplace_back(copy);
      ++count;
    }
  }
  run_post_hooks(node, count, stack, true);
  const auto slots = result_slots(stack, count);
  for (size_t i = 0; i < written.size(); ++i) {
    write_back(written[i], slots[outputs[i]].tensor());
    slots[outputs[i]].replace(written[i]);
  }
  torch::jit::drop(stack, count - op.result_count);
}

const ModuleHooks* Frame::module_hooks() {
  const std::vector<ModuleHooks>& modules = snapshot_->plan->modules;
  const ModuleId module = modules.empty() ? kNoModule : levels().back().module;
  return module == kNoModule ? nullptr : &modules[tree().modules()[module].canonical];
}

at::Tensor Frame::run_module_hooks(Side side, const Chain& chain, const at::Tensor& tensor) {
  const SuspendTracing suspended;
  const std::scoped_lock lock(mutex_);
  TensorInfo info = tensors_.find(tensor, tree());
  at::Tensor result = run_hooks(chain, tensor, info, {true, true});
  if (!result.is_same(tensor)) {
    tensors_.add(result, info, false);
    if (observer() != nullptr) {
      observer()->replaced(tensor, result);
    }
    if (side == Side::kInput) {
      // A module that works in place now writes the replacement, which its caller does not hold.
      severed_.add(tensor, false, result, levels().back().scope->str());
    }
  }
  return result;
}

}  // namespace netfold::detail
