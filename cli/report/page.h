#pragma once

#include <string_view>

namespace netfold::detail {

/// Stands once in the template, where the report's data goes as JSON.
inline constexpr std::string_view kDataMarker = "%DATA%";

/// The files under page/ as one document. The build generates its definition.
std::string_view page_template();

}  // namespace netfold::detail
