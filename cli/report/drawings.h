#pragma once

#include <netfold/runtime/network.h>

#include <nlohmann/json.hpp>

namespace netfold::detail {

/// The most drawings that a report holds. Collapsed modules past that cannot be opened.
inline constexpr size_t kMaxDrawings = 200;

/// The drawing of the whole graph, then one for each box that stands for a collapsed module,
/// outermost first. Each has its `name`, its `parent` drawing, its `svg`, and in `boxes`, by the id
/// of an SVG element, a `tip` and the drawing that it `opens`.
nlohmann::json draw_graph(const Network& net);

}  // namespace netfold::detail
