#pragma once

#include <netfold/graph/comparator.h>

#include <string>
#include <vector>

namespace netfold {

/// Decides which calls are the same node.
struct TracingOptions {
  /// Class names of modules whose calls are the passes of a loop.
  std::vector<std::string> iteration_scopes = {};
  /// Also folds loops that are not marked.
  bool fold_loops = false;
  /// A node takes the first that covers it.
  std::vector<Comparator> comparators = {};
};

}  // namespace netfold
