#include <netfold/graph/detail/list_ports.h>
#include <netfold/runtime/detail/arguments.h>

namespace netfold::detail {
namespace {

bool is_defined_tensor(const c10::IValue& value) {
  return value.isTensor() && value.toTensor().defined();
}

/// Python hands numbers to operators as tensors.
bool carries_data(const c10::IValue& value, const TensorArgument& declared) {
  return !declared.metadata_only && is_defined_tensor(value) &&
         !value.unsafeToTensorImpl()->is_wrapped_number();
}

}  // namespace

void Slot::replace(at::Tensor tensor) const {
  if (element < 0) {
    *value = std::move(tensor);
    return;
  }
  if (value->use_count() > 1) {
    *value = value->toList().copy();
  }
  value->toList().set(element, std::move(tensor));
}

std::span<const int64_t> shape_of(const at::Tensor& tensor) {
  if (tensor.is_nested() || tensor.unsafeGetTensorImpl()->has_symbolic_sizes_strides()) {
    return {};
  }
  return {tensor.sizes().data(), tensor.sizes().size()};
}

void Arguments::gather(const Operator& op, c10::Stack& stack, TensorTable& tensors,
                       const ModuleTree& tree, bool with_shapes) {
  tensors.release_dead();
  arguments_.clear();
  inputs_.clear();
  positions_ = ports_ = activations_ = 0;
  with_shapes_ = with_shapes;
  c10::IValue* values = stack.data() + (stack.size() - op.argument_count);
  for (const TensorArgument& declared : op.tensors) {
    c10::IValue& value = values[declared.index];
    if (carries_data(value, declared)) {
      add({{&value}, &declared, tensors.find(value.toTensor(), tree), ports_, positions_}, true);
    } else if (value.isList()) {
      gather_list(value, declared, tensors, tree);
      continue;
    }
    ++ports_;
    ++positions_;
  }
  choose_weight();
}

void Arguments::gather_list(c10::IValue& value, const TensorArgument& declared,
                            TensorTable& tensors, const ModuleTree& tree) {
  ListPorts list_ports;
  const int32_t list = positions_;
  int32_t element = 0;
  for (const c10::IValue& item : value.toListRef()) {
    int32_t port = ports_;
    if (carries_data(item, declared)) {
      const TensorInfo info = tensors.find(item.toTensor(), tree);
      port = list_ports.place(info.origin.producer, info.call, ports_);
      add({{&value, element}, &declared, info, port, positions_, list}, port == ports_);
    }
    ports_ += port == ports_ ? 1 : 0;
    ++positions_;
    ++element;
  }
}

void Arguments::add(const Argument& argument, bool new_port) {
  arguments_.push_back(argument);
  activations_ += argument.info.weight == kNoWeight ? 1 : 0;
  if (new_port) {
    inputs_.push_back({argument.info.origin, argument.port, argument.info.call,
                       with_shapes_ ? shape_of(argument.slot.tensor()) : std::span<int64_t>()});
  }
}

void Arguments::choose_weight() {
  // A weight port takes any weight. Elsewhere only a stored weight, or a view of one, anchors a
  // call: what is merely computed from weights there may be an activation on the next pass.
  constexpr int32_t kNoAnchor = Operator::kNotAWeightPort + 1;
  int32_t best = kNoAnchor + 1;
  weight_ = -1;
  anchor_ = 0;
  reads_stored_weight_ = false;
  for (int32_t index = 0; std::cmp_less(index, arguments_.size()); ++index) {
    const TensorInfo& info = arguments_[index].info;
    if (info.weight == kNoWeight) {
      continue;
    }
    reads_stored_weight_ = reads_stored_weight_ || info.is_stored_weight();
    int32_t rank = arguments_[index].declared->weight_rank;
    const bool weight_port = rank != Operator::kNotAWeightPort;
    rank = weight_port || info.origin.source.node == Value::kWeight ? rank : kNoAnchor;
    if (rank < best) {
      best = rank;
      weight_ = index;
      anchor_ = rank == kNoAnchor ? 0 : mix(info.weight, weight_port ? info.part : 0) | 1U;
    }
  }
}

absl::InlinedVector<Slot, 4> result_slots(c10::Stack& stack, size_t count) {
  absl::InlinedVector<Slot, 4> slots;
  for (c10::IValue& value : std::span(stack).last(count)) {
    if (is_defined_tensor(value)) {
      slots.push_back({&value});
    } else if (value.isList()) {
      const auto items = value.toListRef();
      for (int32_t element = 0; std::cmp_less(element, items.size()); ++element) {
        if (is_defined_tensor(items[element])) {
          slots.push_back({&value, element});
        }
      }
    }
  }
  return slots;
}

}  // namespace netfold::detail
