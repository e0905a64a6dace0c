#include <netfold/runtime/detail/tensor_table.h>

namespace netfold::detail {

WeakStorage weak_storage(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage().getWeakStorageImpl();
}

TensorInfo TensorTable::find_other(const at::Tensor& tensor, const ModuleTree& tree) {
  const auto stored_weight = [](WeightId weight) {
    const Value value{Value::kWeight, weight};
    return TensorInfo{{value, value}, -1, 0, weight};
  };
  if (const WeightId weight = tree.weight_of(tensor); weight != kNoWeight) {
    return stored_weight(weight);
  }
  // Some aliases are made without an operator, like `x.data`.
  TensorInfo info;
  if (const auto found = storages_.find(storage_of(tensor)); found != storages_.end()) {
    info = found->second.info;
  } else if (const WeightId weight = tree.weight_aliased_by(tensor); weight != kNoWeight) {
    info = stored_weight(weight);
  }
  set_tensor(tensor, info);
  return info;
}

TensorInfo TensorTable::after_writes(const at::Tensor& tensor, const TensorInfo& info) const {
  const auto found = storages_.find(storage_of(tensor));
  return found != storages_.end() && found->second.info.call > info.call ? found->second.info : info;
}

void TensorTable::set_tensor(const at::Tensor& tensor, const TensorInfo& info) {
  if (tensors_.size() >= next_sweep_) {
    sweep();
  }
  const auto* key = tensor.unsafeGetTensorImpl();
  const auto make = [&](const auto& construct) {
    construct(key, TensorEntry{WeakTensor(tensor.getIntrusivePtr()), info});
  };
  tensors_.lazy_emplace(key, make)->second.info = info;
}

void TensorTable::add(const at::Tensor& tensor, const TensorInfo& info, bool may_alias) {
  set_tensor(tensor, info);
  const c10::StorageImpl* storage = storage_of(tensor);
  if (storage != nullptr && (!may_alias || tensor.storage().use_count() == 1)) {
    storages_.lazy_emplace(storage, [&](const auto& construct) {
      construct(storage, StorageEntry{weak_storage(tensor), info});
    });
  }
}

void TensorTable::write(const at::Tensor& tensor, const TensorInfo& info) {
  set_tensor(tensor, info);
  if (const c10::StorageImpl* storage = storage_of(tensor)) {
    const auto make = [&](const auto& construct) {
      construct(storage, StorageEntry{weak_storage(tensor), info});
    };
    storages_.lazy_emplace(storage, make)->second.info = info;
    aliases_written_ = aliases_written_ || tensor.storage().use_count() > 1;
  }
}

void TensorTable::sweep() {
  absl::erase_if(tensors_, [](const auto& entry) { return entry.second.tensor.expired(); });
  absl::erase_if(storages_, [](const auto& entry) { return entry.second.storage.expired(); });
  next_sweep_ = std::max(kFirstSweep, 2 * std::max(tensors_.size(), storages_.size()));
}

}  // namespace netfold::detail
