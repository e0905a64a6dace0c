#pragma once

#include <netfold/graph/graph.h>

#include <cstddef>
#include <string>
#include <vector>

namespace netfold::detail {

/// The most boxes that one drawing of the graph holds.
inline constexpr size_t kMaxBoxes = 60;

/// An operator, or a group of them: a module, or a stretch of a module with too many parts.
struct Part {
  /// For a module, its field; for an operator, that of the module that it stands for, if any.
  std::string name;
  /// The module's class.
  std::string kind;
  /// The module, or the one that holds the operator or the stretch.
  Scope scope;
  bool is_module = false;
  /// Null for a group.
  const Node* node = nullptr;
  size_t parent = 0;
  /// At most kMaxBoxes.
  std::vector<size_t> children;
};

/// The eval-mode operators as a tree whose root is the first part. A module with one operator is
/// that operator. The result points into `graph`.
std::vector<Part> outline_of(const Graph& graph);

/// For each part, whether the drawing of `root` shows its children. Groups open level by level,
/// those of one class together, while the drawing stays within kMaxBoxes.
std::vector<bool> open_parts(const std::vector<Part>& parts, size_t root);

}  // namespace netfold::detail
