#pragma once

#include <netfold/runtime/hooks/insertion_point.h>

#include <optional>

namespace netfold {

/// One line of InstalledHooks::describe.
struct HookInfo {
  /// The dotted path of the module that it lies in.
  std::string module;
  InsertionPoint point;
  std::string name;
  /// Unset for PyTorch's own hooks, which have none.
  std::optional<int> priority;
  /// The algorithm that installed it, "torch" for PyTorch's own, or empty for the user.
  std::string owner;
};

}  // namespace netfold
