#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <netfold/graph/error.h>

#include <algorithm>
#include <numeric>
#include <utility>

namespace netfold {
namespace {

constexpr size_t kSuggestions = 3;
/// Only the ends of longer names are compared, which bounds the time that a suggestion takes.
constexpr size_t kComparedLength = 120;

std::string_view tail(std::string_view text) {
  return text.substr(text.size() - std::min(text.size(), kComparedLength));
}

size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t j = 0; j < b.size(); ++j) {
      const size_t cost =
          std::min({row[j] + 1, row[j + 1] + 1, diagonal + (letter != b[j] ? 1 : 0)});
      diagonal = std::exchange(row[j + 1], cost);
    }
  }
  return row.back();
}

}  // namespace

Error::Error(std::string_view function, std::string_view cause)
    : std::runtime_error("[" + std::string(function) + "] " + std::string(cause)) {}

std::string nearest_names(std::string_view wanted, std::vector<std::string> names) {
  std::sort(names.begin(), names.end());
  names.erase(std::unique(names.begin(), names.end()), names.end());
  std::erase(names, "");
  std::vector<std::pair<size_t, std::string>> ranked;
  ranked.reserve(names.size());
  for (auto& name : names) {
    const size_t distance = edit_distance(tail(wanted), tail(name));
    ranked.emplace_back(distance, std::move(name));
  }
  // Among equally distant names, those next to `wanted` in the alphabet come first.
  const auto key = [&](const auto& entry) {
    const auto [ours, theirs] =
        std::mismatch(wanted.begin(), wanted.end(), entry.second.begin(), entry.second.end());
    const bool both = ours != wanted.end() && theirs != entry.second.end();
    return std::tuple(entry.first, wanted.end() - ours, both ? std::abs(*ours - *theirs) : 0);
  };
  std::stable_sort(ranked.begin(), ranked.end(),
                   [&](const auto& a, const auto& b) { return key(a) < key(b); });
  ranked.resize(std::min(ranked.size(), kSuggestions));
  if (ranked.empty()) {
    return "";
  }
  const auto append_name = [](std::string* out, const auto& entry) { out->append(entry.second); };
  return absl::StrCat(" Nearest: ", absl::StrJoin(ranked, ", ", append_name), ".");
}

size_t index_of_name(std::span<const std::string_view> names, std::string_view name,
                     std::string_view function, std::string_view kind) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) {
    throw Error(function, "\"" + std::string(name) + "\" is not " + std::string(kind) + "." +
                              nearest_names(name, {names.begin(), names.end()}));
  }
  return found - names.begin();
}

}  // namespace netfold
