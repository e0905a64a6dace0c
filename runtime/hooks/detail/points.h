#pragma once

#include <netfold/graph/graph.h>
#include <netfold/graph/selector.h>
#include <netfold/runtime/detail/recorder.h>
#include <netfold/runtime/hooks/insertion_point.h>
#include <netfold/runtime/module_tree.h>

namespace netfold::detail {

/// Knows which insertion points a recorded model has.
struct Points {
  const Graph& graph;
  const ModuleTree& tree;
  const SeenModules& seen;
  /// See Model.
  bool guesses_scopes;

  /// The same point under its one canonical name. Throws an Error if hooks cannot run there.
  InsertionPoint resolve(const InsertionPoint& point, std::string_view function) const;
  /// In the order of the graph, then modules, then weights.
  std::vector<InsertionPoint> list(const PointFilter& filter, const ScopeFilter& allowed) const;

  /// The module announces its calls itself, under any of its paths.
  bool announced(ModuleId module) const;
};

/// The scopes of the modules that own weights. A selector may name one although no recording ran
/// it.
std::vector<Scope> weighted_scopes(const ModuleTree& tree);

}  // namespace netfold::detail
