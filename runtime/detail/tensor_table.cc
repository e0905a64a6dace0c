#include <netfold/runtime/detail/tensor_table.h>

namespace netfold::detail {

WeakStorage weak_storage(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage().getWeakStorageImpl();
}

TensorInfo TensorTable::find_older(const at::Tensor& tensor, const ModuleTree& tree) {
  if (const auto found = tensors_.find(tensor.unsafeGetTensorImpl()); found != tensors_.end()) {
    return found->second.info;
  }
  const auto stored_weight = [](WeightId weight) {
    const Value value{Value::kWeight, weight};
    return TensorInfo{{value, value}, -1, 0, weight};
  };
  if (const WeightId weight = tree.weight_of(tensor); weight != kNoWeight) {
    return stored_weight(weight);
  }
  // Some aliases are made without an operator, like `x.data`.
  promote_all();
  TensorInfo info;
  if (const auto found = storages_.find(storage_of(tensor)); found != storages_.end()) {
    info = found->second.info;
  } else if (const WeightId weight = tree.weight_aliased_by(tensor); weight != kNoWeight) {
    info = stored_weight(weight);
  }
  tensors_.emplace(tensor.unsafeGetTensorImpl(),
                   TensorEntry{WeakTensor(tensor.getIntrusivePtr()), info});
  return info;
}

TensorInfo TensorTable::after_writes(const at::Tensor& tensor, const TensorInfo& info) const {
  const auto found = storages_.find(storage_of(tensor));
  return found != storages_.end() && found->second.info.call > info.call ? found->second.info
                                                                         : info;
}

void TensorTable::promote(Recent& recent) {
  if (std::max(tensors_.size(), storages_.size()) >= next_sweep_) {
    sweep();
  }
  if (!recent.tensor.expired()) {
    const auto* key = recent.tensor._unsafe_get_target();
    tensors_.insert_or_assign(key, TensorEntry{std::move(recent.tensor), recent.info});
  }
  if (!recent.storage.expired()) {
    const auto* key = recent.storage._unsafe_get_target();
    const auto [entry, first] =
        storages_.try_emplace(key, StorageEntry{std::move(recent.storage), recent.info});
    if (!first && entry->second.info.call < recent.info.call) {
      entry->second.info = recent.info;
    }
  }
  recent = {};
}

void TensorTable::promote_all() {
  for (Recent& recent : recent_) {
    promote(recent);
  }
}

void TensorTable::add(const at::Tensor& tensor, const TensorInfo& info, bool may_alias) {
  Recent* slot = find_recent(tensor);
  if (slot == nullptr) {
    slot = recent_.data();
    for (Recent& recent : recent_) {
      if (recent.empty()) {
        slot = &recent;
        break;
      }
      slot = recent.info.call < slot->info.call ? &recent : slot;
    }
  }
  if (!slot->empty()) {
    promote(*slot);
  }
  const bool own_storage =
      storage_of(tensor) != nullptr && (!may_alias || tensor.storage().use_count() == 1);
  slot->tensor = WeakTensor(tensor.getIntrusivePtr());
  slot->storage = own_storage ? weak_storage(tensor) : WeakStorage::reclaim(nullptr);
  slot->info = info;
}

void TensorTable::write(const at::Tensor& tensor, const TensorInfo& info) {
  const c10::StorageImpl* storage = storage_of(tensor);
  const bool aliased = storage != nullptr && tensor.storage().use_count() > 1;
  if (Recent* recent = find_recent(tensor);
      recent != nullptr && !aliased && recent->storage._unsafe_get_target() == storage) {
    recent->info = info;
    return;
  }
  if (storage != nullptr) {
    storages_.insert_or_assign(storage, StorageEntry{weak_storage(tensor), info});
  }
  aliases_written_ = aliases_written_ || aliased;
  add(tensor, info, true);
}

void TensorTable::sweep() {
  absl::erase_if(tensors_, [](const auto& entry) { return entry.second.tensor.expired(); });
  absl::erase_if(storages_, [](const auto& entry) { return entry.second.storage.expired(); });
  next_sweep_ = std::max(kFirstSweep, 2 * std::max(tensors_.size(), storages_.size()));
}

}  // namespace netfold::detail
