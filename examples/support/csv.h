#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace examples {

/// The rows of a CSV file, blank lines left out. A field in double quotes may hold commas, line
/// breaks and doubled quotes.
std::vector<std::vector<std::string>> read_csv(const std::filesystem::path& path);

}  // namespace examples
