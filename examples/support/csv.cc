#include "support/csv.h"

#include <netfold/graph/error.h>

#include <fstream>
#include <utility>

namespace examples {

std::vector<std::vector<std::string>> read_csv(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::vector<std::vector<std::string>> rows;
  std::vector<std::string> row(1);
  const auto end_row = [&] {
    if (row.size() > 1 || !row[0].empty()) {
      rows.push_back(std::exchange(row, {""}));
    }
  };
  bool quoted = false;
  for (char symbol = 0; file.get(symbol);) {
    if (symbol == '"' && quoted && file.peek() == '"') {
      row.back() += static_cast<char>(file.get());
    } else if (symbol == '"' && (quoted || row.back().empty())) {
      quoted = !quoted;
    } else if (!quoted && symbol == ',') {
      row.emplace_back();
    } else if (!quoted && (symbol == '\n' || symbol == '\r')) {
      end_row();
    } else {
      row.back() += symbol;
    }
    if (rows.empty() && row.size() == 1 && row[0] == "\xEF\xBB\xBF") {
      row[0].clear();  // A byte order mark.
    }
  }
  if (!file.eof()) {
    throw netfold::Error("read_csv", "Cannot read " + path.string() + ".");
  }
  if (quoted) {
    throw netfold::Error("read_csv", path.string() + " ends inside a quoted field.");
  }
  end_row();
  return rows;
}

}  // namespace examples
