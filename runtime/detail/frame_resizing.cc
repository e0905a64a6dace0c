#include <ATen/InferSize.h>
#include <ATen/TensorUtils.h>
#include <netfold/runtime/detail/corrections.h>
#include <netfold/runtime/detail/frame.h>

namespace netfold::detail {
namespace {

bool can_view(const at::Tensor& tensor, const c10::IValue& sizes) {
  return shape_of(tensor).empty() || tensor.layout() != at::kStrided || tensor.is_contiguous() ||
         !sizes.isList() ||
         at::detail::computeStride(tensor.sizes(), tensor.strides(),
                                   at::infer_size_dv(sizes.toDimVector(), tensor.numel()));
}

}  // namespace

/// If the call is what is left of a LeadingSlice, runs that slice in its place.
bool Frame::runs_as_slice(const Operator& op, c10::Stack& stack) {
  if (op.name != "alias") {
    return false;
  }
  const auto& slices = snapshot_->corrections->slices;
  const auto found = slices.find([this] {
    const std::scoped_lock lock(mutex_);
    return last_node_;
  }());
  if (found == slices.end()) {
    return false;
  }
  const auto [dim, length, end] = found->second;
  const auto shape = shape_of(stack.back().toTensor());
  if (dim >= std::ssize(shape) || shape[dim] != length) {
    return false;
  }
  torch::jit::push(stack, dim, 0, end, 1);
  intercept(digest(c10::Dispatcher::singleton().findSchemaOrThrow("aten::slice", "Tensor")), {},
            stack);
  return true;
}

/// Gives the call the weights and the sizes that the model's code does not know of, and shows it to
/// the observer.
void Frame::resize_call(const Operator& op, NodeId node, c10::Stack& stack) {
  last_node_ = node;
  if (tree().has_substitutes()) {
    substitute_weights();
  }
  if (snapshot_->corrections) {
    const auto& sizes = snapshot_->corrections->sizes;
    if (const auto found = sizes.find(node); found != sizes.end()) {
      correct(found->second, op.handle.schema(), std::span(stack).last(op.argument_count));
    }
  }
  if (observer() != nullptr) {
    observer()->before(op, node, arguments_, std::span(stack).last(op.argument_count));
  }
  // With other sizes, operators choose other layouts, in which a view may not be possible.
  if (snapshot_->corrections && op.name == "view" && !arguments_.all().empty()) {
    const Slot& slot = arguments_.all()[0].slot;
    if (const at::Tensor given = slot.tensor(); !can_view(given, stack.back())) {
      slot.replace(given.contiguous());
      inherit_outside(slot.tensor(), given, false);
    }
  }
}

void Frame::substitute_weights() {
  for (const Argument& argument : arguments_.all()) {
    if (!argument.info.is_stored_weight()) {
      continue;
    }
    const WeightInfo& weight = tree().weights()[argument.info.weight];
    const at::Tensor& given = argument.slot.tensor();
    if (!weight.original.defined() || storage_of(given) != storage_of(weight.original)) {
      continue;
    }
    at::Tensor substitute = given.is_same(weight.original) || given.requires_grad()
                                ? weight.tensor
                                : weight.tensor.detach();
    if (!same_view(given, weight.original)) {
      // A view that was taken before the forward. Pruning leaves such a weight whole.
      substitute = substitute.as_strided(given.sizes(), given.strides(),
                                         given.storage_offset() - weight.original.storage_offset());
    }
    argument.slot.replace(std::move(substitute));
  }
}

}  // namespace netfold::detail
