#pragma once

#include <string>

namespace netfold::detail {

/// Throws an Error if netfold was built without Graphviz.
void require_graphviz();

/// Lays out DOT source with Graphviz's `dot`, and returns the `svg` element.
std::string dot_to_svg(const std::string& dot);

}  // namespace netfold::detail
