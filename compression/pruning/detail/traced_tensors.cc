#include <netfold/compression/pruning/detail/traced_tensors.h>
#include <netfold/graph/detail/hash.h>
#include <netfold/runtime/hooks/detail/weight_cache.h>

namespace netfold::detail {
namespace {

uint64_t view_of(const at::Tensor& tensor) {
  const auto shape = shape_of(tensor);
  const bool strided = tensor.layout() == at::kStrided && !shape.empty();
  uint64_t hash = strided ? tensor.storage_offset() : 0;
  for (int64_t dim = 0; dim < std::ssize(shape); ++dim) {
    hash = mix(hash, shape[dim], strided ? tensor.stride(dim) : 0);
  }
  return hash;
}

}  // namespace

bool TracedTensors::knows(const at::Tensor& tensor) const {
  const auto found = tensors_.find(tensor.unsafeGetTensorImpl());
  return found != tensors_.end() && found->second.traced->view == view_of(tensor);
}

TracedTensor& TracedTensors::find(const at::Tensor& tensor) {
  const auto found = tensors_.find(tensor.unsafeGetTensorImpl());
  if (found != tensors_.end()) {
    if (found->second.traced->view == view_of(tensor)) {
      return *found->second.traced;
    }
    keep_whole(*found->second.traced, facts_.explain(kNoNode, "a tensor of theirs is resized"));
    return add_stranger(tensor);
  }
  const WeightId id = tree_.weight_of(tensor);
  return id != kNoWeight ? add_weight(tensor, id) : add_stranger(tensor);
}

TracedTensor& TracedTensors::remember(const at::Tensor& tensor, TracedTensor traced) {
  traced.view = view_of(tensor);
  traced.storage = static_cast<int32_t>(by_storage_.size());
  if (const c10::StorageImpl* storage = storage_of(tensor)) {
    traced.storage = storages_.try_emplace(storage, Storage{weak_storage(tensor), traced.storage})
                         .first->second.number;
  }
  by_storage_.resize(std::max<size_t>(by_storage_.size(), traced.storage + 1));
  TracedTensor& kept = all_.emplace_back(traced);
  by_storage_[kept.storage].push_back(&kept);
  tensors_.insert_or_assign(tensor.unsafeGetTensorImpl(),
                            Held{WeakTensor(tensor.getIntrusivePtr()), &kept});
  return kept;
}

ChannelFacts::Axes TracedTensors::new_axes(const at::Tensor& tensor) {
  ChannelFacts::Axes axes;
  for (const int64_t size : shape_of(tensor)) {
    const AxisSolver::Id id = facts_.solver.add(size);
    axes.first = axes.rank++ == 0 ? id : axes.first;
    if (size <= 1) {
      single_ = single_ ? single_ : facts_.explain(kNoNode, "a tensor has one of them alone");
      facts_.solver.keep_whole(id, *single_);
    }
  }
  return axes;
}

TracedTensor& TracedTensors::add(const at::Tensor& tensor) {
  return remember(tensor, {new_axes(tensor)});
}

void TracedTensors::add_like(const at::Tensor& tensor, const TracedTensor& other) {
  remember(tensor, other);
}

TracedTensor& TracedTensors::add_weight(const at::Tensor& tensor, WeightId id) {
  const auto [weight, first] = facts_.weights.try_emplace(id);
  if (first) {
    weight->second.axes = new_axes(tensor);
    weight->second.axes.stored = id;
  }
  return remember(tensor, {.axes = weight->second.axes, .source = id, .shows_zeros = true});
}

TracedTensor& TracedTensors::add_stranger(const at::Tensor& tensor) {
  if (const WeightId id = tree_.weight_aliased_by(tensor);
      id != kNoWeight && !tensors_.contains(tree_.weights()[id].tensor.unsafeGetTensorImpl())) {
    add_weight(tree_.weights()[id].tensor, id);
  }
  const AxisSolver::Cause cause = facts_.explain(
      kNoNode, "they meet a tensor that is neither a weight nor the result of an operator");
  // Some aliases are made without an operator, like `x.data`.
  if (const auto storage = storages_.find(storage_of(tensor)); storage != storages_.end()) {
    const std::vector<TracedTensor*> aliases = by_storage_[storage->second.number];
    const auto twin = std::ranges::find(aliases, view_of(tensor), &TracedTensor::view);
    if (twin != aliases.end()) {
      return remember(tensor, **twin);
    }
    for (const TracedTensor* alias : aliases) {
      keep_whole(*alias, cause);
    }
  }
  TracedTensor& traced = add(tensor);
  traced.activation = true;
  keep_whole(traced, cause);
  return traced;
}

void TracedTensors::keep_whole(const TracedTensor& traced, AxisSolver::Cause cause) {
  for (int32_t dim = 0; dim < traced.axes.rank; ++dim) {
    facts_.solver.keep_whole(traced.axes.first + dim, cause);
  }
  if (traced.axes.stored != kNoWeight) {
    ++facts_.weights[traced.axes.stored].uses;
  }
}

}  // namespace netfold::detail
