#pragma once

#include <netfold/graph/node.h>
#include <netfold/graph/selector.h>

#include <functional>
#include <string>
#include <vector>

namespace netfold {

/// Makes the shapes of a call's inputs part of its identity, for the nodes that a selector covers.
/// Without one, shapes never split nodes.
struct Comparator {
  Selector selector;
  /// True if a call with the shapes `seen` is the node that was recorded with `recorded`. Both have
  /// one shape for each port. Called from every thread that runs the model.
  std::function<bool(const std::vector<Shape>& recorded, const std::vector<Shape>& seen)> same;
};

/// Splits nodes whose inputs differ in any size but those of the first `ignored_dimensions`.
Comparator compare_shapes(std::string selector, size_t ignored_dimensions = 1);

}  // namespace netfold
