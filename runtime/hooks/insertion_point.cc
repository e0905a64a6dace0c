#include <netfold/graph/error.h>
#include <netfold/runtime/hooks/insertion_point.h>

#include <algorithm>
#include <array>

namespace netfold {
namespace {

constexpr auto kKindNames = std::to_array<std::string_view>(
    {"operator_pre", "operator_post", "module_pre", "module_post", "weight", "module_backward"});

}  // namespace

std::string_view to_string(PointKind kind) { return kKindNames.at(static_cast<size_t>(kind)); }

PointKind parse_point_kind(std::string_view name) {
  return static_cast<PointKind>(
      index_of_name(kKindNames, name, "InsertionPoint", "a kind of point"));
}

std::string InsertionPoint::str() const {
  return std::string(to_string(kind)) + " " + address +
         (on_operator() ? ":" + std::to_string(port) : "");
}

std::optional<InsertionPoint> point_of(const PointVertex& vertex) {
  if (vertex.kind == PointVertex::Kind::kOperator) {
    return std::nullopt;
  }
  const bool pre = vertex.kind == PointVertex::Kind::kPre;
  return InsertionPoint{pre ? PointKind::kOperatorPre : PointKind::kOperatorPost, vertex.address,
                        vertex.port, vertex.shape};
}

std::ostream& operator<<(std::ostream& out, const InsertionPoint& point) {
  return out << point.str();
}

}  // namespace netfold
