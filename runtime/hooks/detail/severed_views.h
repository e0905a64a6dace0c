#pragma once

#include <netfold/runtime/detail/tensor_table.h>

namespace netfold::detail {

/// Views that hooks have replaced by tensors with storage of their own. After a write to either
/// side, the other no longer shows what the model expects, and reading it is an error.
class SeveredViews {
 public:
  bool empty() const { return links_.empty(); }
  /// `base_outlives` says that the base is a weight or the caller's, so it is always read again.
  void add(const at::Tensor& base, bool base_outlives, const at::Tensor& view,
           std::string_view where);
  void check_read(const at::Tensor& tensor) const;
  void note_write(const at::Tensor& tensor);

 private:
  struct Side {
    WeakStorage storage;
    bool outlives = false;
    bool stale = false;
    /// Points into the graph or the module tree.
    std::string_view where;
    std::vector<const c10::StorageImpl*> others;
  };
  [[noreturn]] static void refuse(const Side& side);

  absl::flat_hash_map<const c10::StorageImpl*, Side> links_;
  size_t next_sweep_ = 0;
  bool any_stale_ = false;
};

}  // namespace netfold::detail
