#pragma once

#include <netfold/runtime/hooks/hook.h>

#include <memory>
#include <mutex>
#include <vector>

namespace netfold::detail {

/// True if the two show the same elements of the same storage.
bool same_view(const at::Tensor& a, const at::Tensor& b);

/// Proof that a tensor has not been written since.
///
/// The version counter is not enough: writes through `.data` and fused optimizers leave it alone.
/// So the storage is marked copy-on-write with no other holder. Reads keep that mark, and whatever
/// asks for a writable pointer removes it without a copy. Memory that can change behind LibTorch's
/// back (a mapped file, shared with NumPy or another process, or borrowed with from_blob) is read
/// and checksummed instead.
class Stamp {
 public:
  /// Nothing for a tensor that is not in the CPU's memory.
  static std::optional<Stamp> take(const at::Tensor& tensor);
  bool holds(const at::Tensor& tensor) const;

  struct Mark;

 private:
  /// Null where `checksum_` stands in for it.
  std::shared_ptr<const Mark> mark_;
  uint64_t checksum_ = 0;
  at::DimVector sizes_;
  at::DimVector strides_;
  int64_t offset_ = 0;
  int64_t version_ = 0;
  at::ScalarType dtype_ = at::kFloat;
};

/// A pure hook's result for a weight, kept across forwards until the weight or the hook changes.
class WeightCache {
 public:
  explicit WeightCache(const Hook& hook);

  /// True if the result must carry an autograd history, and so cannot be kept.
  bool needs_gradient(const at::Tensor& weight) const;
  at::Tensor apply(Hook& hook, const at::Tensor& weight);

 private:
  /// The hook's parameters and buffers.
  std::vector<at::Tensor> state_;
  std::mutex mutex_;
  at::Tensor result_;
  /// For the weight, the result and then `state_`; empty if nothing is kept.
  std::vector<Stamp> stamps_;
};

}  // namespace netfold::detail
