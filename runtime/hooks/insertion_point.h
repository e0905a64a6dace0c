#pragma once

#include <netfold/graph/pattern.h>
#include <netfold/graph/point_graph.h>

#include <optional>
#include <ostream>
#include <string>
#include <string_view>

namespace netfold {

enum class PointKind : uint8_t {
  kOperatorPre,     ///< One input port of a node.
  kOperatorPost,    ///< One output of a node.
  kModulePre,       ///< Each tensor that a module is given.
  kModulePost,      ///< Each tensor that a module returns.
  kWeight,          ///< A parameter or buffer on its way into any operator.
  kModuleBackward,  ///< The gradient that has passed through a module, to each tensor it was given.
};

/// The name in snake case, such as "operator_pre".
std::string_view to_string(PointKind kind);
/// The inverse of to_string. Throws an Error that lists the nearest names.
PointKind parse_point_kind(std::string_view name);

/// A place where hooks can run.
struct InsertionPoint {
  PointKind kind = PointKind::kOperatorPost;
  /// A node's address; a module's scope or dotted path; or a weight's key in the model's state.
  std::string address;
  /// The input port of kOperatorPre, or the output index of kOperatorPost. Otherwise 0.
  int port = 0;
  /// Of the tensor there as it was recorded, in the operator and weight points that
  /// Network::insertion_points gives. It is no part of the point's identity.
  Shape shape = {};

  static InsertionPoint operator_pre(std::string address, int port = 0) {
    return {PointKind::kOperatorPre, std::move(address), port};
  }
  static InsertionPoint operator_post(std::string address, int output = 0) {
    return {PointKind::kOperatorPost, std::move(address), output};
  }
  static InsertionPoint module_pre(std::string module) {
    return {PointKind::kModulePre, std::move(module)};
  }
  static InsertionPoint module_post(std::string module) {
    return {PointKind::kModulePost, std::move(module)};
  }
  static InsertionPoint module_backward(std::string module) {
    return {PointKind::kModuleBackward, std::move(module)};
  }
  static InsertionPoint weight(std::string name) { return {PointKind::kWeight, std::move(name)}; }

  bool on_operator() const {
    return kind == PointKind::kOperatorPre || kind == PointKind::kOperatorPost;
  }
  bool on_module() const { return !on_operator() && kind != PointKind::kWeight; }
  /// `operator_pre Net/add_0:1`
  std::string str() const;
  bool operator==(const InsertionPoint& other) const {
    return kind == other.kind && port == other.port && address == other.address;
  }
};

std::ostream& operator<<(std::ostream& out, const InsertionPoint& point);

/// Nothing for an operator's own vertex.
std::optional<InsertionPoint> point_of(const PointVertex& vertex);

/// Narrows Network::insertion_points. Unset fields allow everything.
struct PointFilter {
  std::optional<std::string> selector = std::nullopt;
  std::optional<PointKind> kind = std::nullopt;
  /// Keeps the operator points of nodes of this metatype or its subtypes.
  std::optional<Metatype> metatype = std::nullopt;
  /// Keeps the points after each match of the pattern.
  std::optional<Pattern> pattern = std::nullopt;
  /// Leaves out the operator points inside weighted layers.
  bool outside_weighted_layers = false;
};

}  // namespace netfold
