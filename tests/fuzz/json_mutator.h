#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>

namespace netfold::fuzz {

/// Changes a few values of a JSON object and keeps it well formed, so that the change reaches the
/// code behind the syntax. Whatever comes before the first brace stays.
class JsonMutator {
 public:
  /// Remembers the members of `input`, to put them into other inputs.
  void learn(std::string_view input);

  /// Nothing if `input` holds no JSON object.
  std::optional<std::string> mutate(std::string_view input, uint32_t seed) const;

  /// For each key, the text of every value that it was seen with.
  using Members = std::map<std::string, std::set<std::string>>;

 private:
  Members members_;
};

}  // namespace netfold::fuzz
