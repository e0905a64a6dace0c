#pragma once

#include <absl/container/inlined_vector.h>
#include <netfold/runtime/module_tree.h>

namespace netfold::detail {

/// One open module call, or one pass of a guarded loop.
struct Level {
  const Scope* scope = nullptr;
  /// kNoModule for an unregistered module and for a loop.
  ModuleId module = kNoModule;
  /// Tells the bodies of guarded loops from the code around them.
  uint64_t loop = 0;
  /// The index of the first call that it can hold.
  int32_t first_call = 0;
  /// The innermost marked pass, while recording; or -1.
  int32_t pass = -1;
  /// False for the level that a forward starts with, until the root module announces itself.
  bool exact = false;

  uint64_t key() const { return scope->hash() ^ loop; }
};

/// The open levels of one thread, outermost first. It is never empty.
using ScopeStack = absl::InlinedVector<Level, 12>;

/// Guesses the scopes of a model whose modules do not announce their calls. An operator that reads
/// a module's weight belongs to that module; any other, to the parent of the last such module.
class ScopeGuesser {
 public:
  /// `weight` is what the call reads, or kNoWeight. Call it once for each call, in order.
  Scope next(const ModuleTree& tree, const Level& level, WeightId weight, bool is_embedding);
  /// The same answer without the record that next() keeps; `last` is the latest weight read.
  static Scope guess(const ModuleTree& tree, const Level& level, WeightId weight, WeightId last);
  /// A module that announced its call has returned.
  void left(const Scope& scope) { around_ = scope.parent(); }

 private:
  Scope around_;
};

}  // namespace netfold::detail
