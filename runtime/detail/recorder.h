#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>
#include <netfold/graph/detail/trace.h>
#include <netfold/runtime/detail/arguments.h>
#include <netfold/runtime/detail/scope_stack.h>

namespace netfold::detail {

/// What a recording learns of a model's modules.
struct SeenModules {
  /// Hashes of the scopes whose calls were announced.
  absl::flat_hash_set<uint64_t> announced;
  /// Entries of `iteration_scopes` that named one of them.
  absl::flat_hash_set<std::string> iteration_classes;
};

/// Writes down every call of one forward, to be merged into the graph when it ends.
class Recorder {
 public:
  Recorder(bool training, bool costed, bool guesses_scopes);

  /// Before the operator runs, while its arguments are on the stack.
  void begin(const Operator& op, const Call& call, const Arguments& arguments,
             const c10::Stack& stack, const ScopeStack& levels, const ModuleTree& tree);
  /// After it has run. `outputs` pairs each output with the weight that it is computed from.
  void end(const Operator& op, const Arguments& arguments, const c10::Stack& stack,
           std::span<const std::pair<at::Tensor, WeightId>> outputs);
  /// An input of the model, or with `info` an output.
  void boundary(const Call& call, const Scope& root, const at::Tensor& tensor,
                const TensorInfo* info);

  /// Returns the index of a new pass of the marked loop `key`.
  int32_t begin_pass(uint64_t key);
  void left_module(const Scope& scope) { guesser_.left(scope); }

  const Trace& trace() const { return trace_; }
  SeenModules& modules() { return modules_; }

 private:
  /// The ports and outputs that have shown a storage since it was last written.
  struct Holders {
    WeakStorage storage;
    std::vector<TensorSpec*> specs;
  };

  int32_t index() const { return static_cast<int32_t>(trace_.calls.size()) - 1; }
  Scope label(const Operator& op, const Arguments& arguments, const Level& level,
              const ModuleTree& tree);
  int shared_depth(int32_t producer, const ScopeStack& levels) const;
  void describe(TensorSpec& spec, const at::Tensor& tensor, WeightId weight);
  void note_write(const at::Tensor& tensor);

  Trace trace_;
  SeenModules modules_;
  bool guesses_scopes_;
  ScopeGuesser guesser_;
  /// The layer that the latest calls were guessed to be one call of.
  Scope layer_;
  int32_t layer_first_call_ = 0;
  absl::flat_hash_set<WeightId> layer_weights_;
  /// The arguments of the call in progress, which the operator takes off the stack.
  std::vector<c10::IValue> saved_;
  absl::flat_hash_map<const c10::StorageImpl*, Holders> holders_;
  size_t next_sweep_ = 0;
};

/// "float32" for at::kFloat, and so on.
std::string dtype_name(at::ScalarType type);

}  // namespace netfold::detail
