#pragma once

#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

/// Each `*_fuzz.cc` defines `seeds` and `consume` for one parser.
namespace netfold::fuzz {

/// Valid inputs to start from. One that holds a JSON object, after any prefix without a brace, is
/// also mutated value by value.
std::vector<std::string> seeds();

/// Parses `input` and uses the result. It may throw a netfold::Error; anything else is a finding.
void consume(std::string_view input);

inline void expect(bool holds, const std::string& property) {
  if (!holds) {
    throw std::logic_error("It does not hold that " + property);
  }
}

}  // namespace netfold::fuzz
