#pragma once

#include <netfold/graph/pattern.h>

namespace netfold::detail {

/// A pattern's syntax tree.
struct PatternPart {
  enum class Kind : uint8_t { kNode, kSequence, kAlternative, kOptional, kParallel };

  Kind kind = Kind::kNode;
  /// For kNode.
  Pattern::Predicate test;
  std::vector<PatternPart> parts;
};

/// Appends to `operators` the operator names that it meets.
PatternPart parse_pattern(std::string_view text, const Pattern::Predicates& predicates,
                          std::vector<std::string>& operators);

}  // namespace netfold::detail
