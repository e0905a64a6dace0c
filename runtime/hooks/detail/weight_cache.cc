#include <ATen/Parallel.h>
#include <absl/container/flat_hash_map.h>
#include <absl/hash/hash.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/COW.h>
#include <netfold/runtime/detail/tensor_table.h>
#include <netfold/runtime/hooks/detail/weight_cache.h>

namespace netfold::detail {

/// One marking of one storage, shared by every stamp that was taken while it lasted.
struct Stamp::Mark {
  explicit Mark(WeakStorage storage) : storage(std::move(storage)) {}
  WeakStorage storage;
  /// Cleared before the storage is marked anew, so that an old stamp cannot trust the new mark.
  std::atomic<bool> current = true;
};

namespace {

namespace cow = c10::impl::cow;

int64_t version_of(const at::Tensor& tensor) {
  return tensor.is_inference() ? 0 : tensor._version();
}

std::shared_ptr<const Stamp::Mark> mark(const at::Tensor& tensor) {
  static std::mutex mutex;
  static absl::flat_hash_map<const c10::StorageImpl*, std::weak_ptr<Stamp::Mark>> marks;
  static size_t next_sweep = 0;
  const std::scoped_lock lock(mutex);
  if (marks.size() >= next_sweep) {
    absl::erase_if(marks, [](const auto& entry) { return entry.second.expired(); });
    next_sweep = 2 * marks.size() + 64;
  }
  c10::StorageImpl& storage = *storage_of(tensor);
  std::weak_ptr<Stamp::Mark>& known = marks[&storage];
  std::shared_ptr<Stamp::Mark> last = known.lock();
  if (last && last->current && cow::is_cow_data_ptr(storage.data_ptr())) {
    return last;
  }
  if (last) {
    last->current = false;
  }
  if (!cow::lazy_clone_storage(storage)) {
    return nullptr;
  }
  last = std::make_shared<Stamp::Mark>(weak_storage(tensor));
  known = last;
  return last;
}

/// Of the bytes from the tensor's first element to its last.
uint64_t checksum_of(const at::Tensor& tensor) {
  if (tensor.numel() == 0) {
    return 0;
  }
  int64_t elements = 1;
  for (int64_t axis = 0; axis < tensor.dim(); ++axis) {
    elements += (tensor.size(axis) - 1) * tensor.stride(axis);
  }
  const std::string_view bytes(static_cast<const char*>(tensor.const_data_ptr()),
                               elements * tensor.element_size());
  constexpr int64_t kChunk = 1 << 18;
  std::atomic<uint64_t> sum = 0;
  at::parallel_for(0, (std::ssize(bytes) + kChunk - 1) / kChunk, 1,
                   [&](int64_t begin, int64_t end) {
                     for (int64_t chunk = begin; chunk < end; ++chunk) {
                       sum += absl::HashOf(chunk, bytes.substr(chunk * kChunk, kChunk));
                     }
                   });
  return sum;
}

}  // namespace

bool same_view(const at::Tensor& a, const at::Tensor& b) {
  return a.is_same(b) || (storage_of(a) != nullptr && storage_of(a) == storage_of(b) &&
                          a.storage_offset() == b.storage_offset() && a.sizes() == b.sizes() &&
                          a.strides() == b.strides() && a.dtype() == b.dtype());
}

std::optional<Stamp> Stamp::take(const at::Tensor& tensor) {
  if (storage_of(tensor) == nullptr || !tensor.is_cpu()) {
    return std::nullopt;
  }
  Stamp stamp;
  stamp.mark_ = tensor.storage().resizable() ? mark(tensor) : nullptr;
  stamp.checksum_ = stamp.mark_ ? 0 : checksum_of(tensor);
  stamp.sizes_ = at::DimVector(tensor.sizes());
  stamp.strides_ = at::DimVector(tensor.strides());
  stamp.offset_ = tensor.storage_offset();
  stamp.version_ = version_of(tensor);
  stamp.dtype_ = tensor.scalar_type();
  return stamp;
}

bool Stamp::holds(const at::Tensor& tensor) const {
  const c10::StorageImpl* storage = storage_of(tensor);
  if (storage == nullptr || !tensor.is_cpu() || version_of(tensor) != version_ ||
      tensor.storage_offset() != offset_ || tensor.sizes() != sizes_ ||
      tensor.strides() != strides_ || tensor.scalar_type() != dtype_) {
    return false;
  }
  if (!mark_) {
    return checksum_of(tensor) == checksum_;
  }
  return storage == mark_->storage._unsafe_get_target() && storage->resizable() &&
         cow::is_cow_data_ptr(storage->data_ptr()) && mark_->current;
}

WeightCache::WeightCache(const Hook& hook) : state_(hook.parameters()) {
  std::ranges::copy(hook.buffers(), std::back_inserter(state_));
  std::erase_if(state_, [](const at::Tensor& tensor) { return !tensor.defined(); });
}

bool WeightCache::needs_gradient(const at::Tensor& weight) const {
  return at::GradMode::is_enabled() &&
         (weight.requires_grad() || std::ranges::any_of(state_, &at::Tensor::requires_grad));
}

at::Tensor WeightCache::apply(Hook& hook, const at::Tensor& weight) {
  const std::scoped_lock lock(mutex_);
  const auto watched = [&](size_t i) -> const at::Tensor& {
    return i == 0 ? weight : (i == 1 ? result_ : state_[i - 2]);
  };
  bool valid = !stamps_.empty();
  for (size_t i = 0; valid && i < stamps_.size(); ++i) {
    valid = stamps_[i].holds(watched(i));
  }
  if (valid) {
    return result_;
  }
  stamps_.clear();
  result_.reset();
  {
    // An inference tensor could not serve a later forward that trains other layers.
    const c10::InferenceMode normal(false);
    const at::NoGradGuard no_grad;
    result_ = hook.forward(weight);
  }
  for (size_t i = 0; result_.defined() && i < state_.size() + 2; ++i) {
    std::optional<Stamp> stamp = Stamp::take(watched(i));
    if (!stamp) {
      stamps_.clear();
      return std::exchange(result_, {});
    }
    stamps_.push_back(std::move(*stamp));
  }
  return result_;
}

}  // namespace netfold::detail
