#pragma once

#include <ATen/core/Generator.h>
#include <absl/container/flat_hash_set.h>
#include <netfold/runtime/detail/arguments.h>

namespace netfold::detail {

/// Puts a model's weights and the random generators back as they were when it was made. A weight is
/// copied only when an operator is about to write it.
class UndoLog {
 public:
  explicit UndoLog(const ModuleTree& tree);
  UndoLog(const UndoLog&) = delete;
  UndoLog& operator=(const UndoLog&) = delete;
  ~UndoLog();

  void before_call(const Operator& op, const Arguments& arguments, const c10::Stack& stack,
                   const ModuleTree& tree);

 private:
  struct Saved {
    /// A weight's storage and shape then, and a copy of its values.
    at::Tensor view;
    at::Tensor values;
  };
  void save(const at::Tensor& weight);

  std::vector<std::pair<at::Generator, at::Tensor>> generators_;
  /// Each weight with its storage and shape. An assignment to `.data` is no operator.
  std::vector<std::pair<at::Tensor, at::Tensor>> views_;
  std::vector<Saved> saved_;
  absl::flat_hash_set<const c10::TensorImpl*> known_;
};

}  // namespace netfold::detail
