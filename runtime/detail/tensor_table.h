#pragma once

#include <ATen/core/Tensor.h>
#include <absl/container/flat_hash_map.h>
#include <netfold/graph/detail/call.h>
#include <netfold/runtime/module_tree.h>

namespace netfold::detail {

using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

/// Null for a tensor without storage, such as a sparse one.
inline c10::StorageImpl* storage_of(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->unsafe_storage().unsafeGetStorageImpl();
}
WeakStorage weak_storage(const at::Tensor& tensor);

/// What one forward knows of a tensor.
struct TensorInfo {
  Origin origin;
  /// The call that made or last wrote it, and which of that call's outputs it is; or -1.
  int32_t call = -1;
  int32_t output = 0;
  /// The parameter or buffer that it is computed from, if no activation went into it.
  WeightId weight = kNoWeight;
  /// Tells the weights picked out of one stack apart; 0 for a whole weight.
  uint32_t part = 0;

  bool is_stored_weight() const { return origin.producer.node == Value::kWeight; }
};

/// Remembers where tensors come from, for the length of one forward. It holds them weakly: their
/// memory is freed as usual, but no new tensor can take the address of a remembered one.
class TensorTable {
 public:
  TensorInfo find(const at::Tensor& tensor, const ModuleTree& tree) {
    const Recent* recent = find_recent(tensor);
    const TensorInfo info = recent != nullptr ? recent->info : find_older(tensor, tree);
    return aliases_written_ && !info.is_stored_weight() ? after_writes(tensor, info) : info;
  }

  bool knows(const at::Tensor& tensor) {
    return find_recent(tensor) != nullptr || tensors_.contains(tensor.unsafeGetTensorImpl());
  }

  /// Before each call: lets go of the tensors that have died since the last.
  void release_dead() {
    for (Recent& recent : recent_) {
      if (!recent.empty() && recent.expired()) {
        recent.tensor.reset();
        recent.storage.reset();
      }
    }
  }

  /// A new tensor. `may_alias` says that its storage may be one that the table knows.
  void add(const at::Tensor& tensor, const TensorInfo& info, bool may_alias);
  /// The tensor was written in place, and with it everything that shares its storage.
  void write(const at::Tensor& tensor, const TensorInfo& info);
  void clear() { *this = {}; }

 private:
  static constexpr size_t kFirstSweep = 48;

  struct TensorEntry {
    WeakTensor tensor;
    TensorInfo info;
  };
  struct StorageEntry {
    WeakStorage storage;
    /// From its latest writer, or else its maker.
    TensorInfo info;
  };

  /// Most tensors die young. They never reach the maps, and since they are let go of at once, the
  /// allocator reuses their headers as it would without tracing.
  struct Recent {
    WeakTensor tensor = WeakTensor::reclaim(c10::UndefinedTensorImpl::singleton());
    /// Null if the storage is another tensor's.
    WeakStorage storage = WeakStorage::reclaim(nullptr);
    TensorInfo info;

    bool empty() const {
      return tensor._unsafe_get_target() == c10::UndefinedTensorImpl::singleton();
    }
    bool expired() const { return tensor.expired() && storage.expired(); }
  };

  Recent* find_recent(const at::Tensor& tensor) {
    for (Recent& recent : recent_) {
      if (recent.tensor._unsafe_get_target() == tensor.unsafeGetTensorImpl()) {
        return &recent;
      }
    }
    return nullptr;
  }
  TensorInfo find_older(const at::Tensor& tensor, const ModuleTree& tree);
  TensorInfo after_writes(const at::Tensor& tensor, const TensorInfo& info) const;
  /// Moves what is still alive of the entry to the maps.
  void promote(Recent& recent);
  void promote_all();
  void sweep();

  std::array<Recent, 6> recent_;
  absl::flat_hash_map<const c10::TensorImpl*, TensorEntry> tensors_;
  absl::flat_hash_map<const c10::StorageImpl*, StorageEntry> storages_;
  size_t next_sweep_ = kFirstSweep;
  bool aliases_written_ = false;
};

}  // namespace netfold::detail
