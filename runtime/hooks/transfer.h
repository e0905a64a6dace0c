#pragma once

#include <netfold/runtime/hooks/insertion_point.h>

#include <functional>
#include <vector>

namespace netfold {

/// Replaces one module, or fuses several, and says where their hooks go.
///
/// One module's hooks all move, those on its operators, weights and submodules to the ones of the
/// same name. Of a chain, the pre and backward hooks of the first and the post hooks of the last
/// move. Any other hook would lose its value, and refuses the change.
struct Transfer {
  /// Scopes or dotted paths, in running order.
  std::vector<std::string> from;
  /// The dotted path of the module that does their work afterwards.
  std::string to;
  /// They are not a chain, like the projections of query, key and value. No hook can move then.
  bool side_by_side = false;
  /// The kinds of hook that move; the others are removed. Empty means all.
  std::vector<PointKind> kinds;
  /// Edits the model, once no hook is known to refuse; the graph is then recorded anew. Unset if
  /// the model stays as it is.
  std::function<void()> change;
  /// Takes `change` back, if anything fails after it.
  std::function<void()> undo;
};

}  // namespace netfold
