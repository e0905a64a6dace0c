#pragma once

#include <netfold/compression/pruning/detail/channel_trace.h>

#include <deque>

namespace netfold::detail {

/// What one run has shown of a tensor.
struct TracedTensor {
  ChannelFacts::Axes axes;
  /// Its shape and its place in the storage, as a hash.
  uint64_t view = 0;
  /// Numbers the storages of the run.
  int32_t storage = 0;
  /// The parameter or buffer that counts most among those that it is computed from.
  WeightId source = kNoWeight;
  /// It is zero wherever `source` is.
  bool shows_zeros = false;
  /// Something other than weights and constants went into it.
  bool activation = false;
  /// A layer lies between it and the model's inputs.
  bool deep = false;

  bool is_weight() const { return source != kNoWeight && !activation; }
};

/// Gives each tensor of one run its axes. It holds the tensors weakly.
class TracedTensors {
 public:
  TracedTensors(ChannelFacts& facts, const ModuleTree& tree) : facts_(facts), tree_(tree) {}

  /// A tensor that no call has made is a weight, an alias of a known one, or else whole.
  TracedTensor& find(const at::Tensor& tensor);
  bool knows(const at::Tensor& tensor) const;
  /// With axes of its own, whatever it had.
  TracedTensor& add(const at::Tensor& tensor);
  /// Gives `tensor` all that is known of another of its shape.
  void add_like(const at::Tensor& tensor, const TracedTensor& other);

  void keep_whole(const TracedTensor& traced, AxisSolver::Cause cause);
  size_t storage_count() const { return by_storage_.size(); }

 private:
  struct Held {
    WeakTensor tensor;
    TracedTensor* traced;
  };
  struct Storage {
    WeakStorage storage;
    int32_t number;
  };

  TracedTensor& remember(const at::Tensor& tensor, TracedTensor traced);
  ChannelFacts::Axes new_axes(const at::Tensor& tensor);
  TracedTensor& add_weight(const at::Tensor& tensor, WeightId id);
  TracedTensor& add_stranger(const at::Tensor& tensor);

  ChannelFacts& facts_;
  const ModuleTree& tree_;
  std::deque<TracedTensor> all_;
  absl::flat_hash_map<const c10::TensorImpl*, Held> tensors_;
  absl::flat_hash_map<const c10::StorageImpl*, Storage> storages_;
  std::vector<std::vector<TracedTensor*>> by_storage_;
  std::optional<AxisSolver::Cause> single_;
};

}  // namespace netfold::detail
