#pragma once

#include <netfold/graph/node.h>

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace netfold {

/// Names modules or nodes, and covers everything below what it names.
///
/// The text is a dotted path (`layer1.0`), a scope or an address, a glob over any of those (`*` and
/// `?`; brackets are literal), or `{re}` and an RE2 expression that is searched for in them. NNCF's
/// spellings (`NNCFConv2d[conv1]`, `__add___0`) are understood.
class Selector {
 public:
  /// Throws an Error for empty text or a malformed expression.
  explicit Selector(std::string text);

  const std::string& str() const { return text_; }
  bool covers(const Scope& scope) const;
  bool covers(const Node& node) const;

  /// Throws an Error that lists the nearest names unless it covers one of `nodes` or `modules`.
  /// `role` says where the user gave it, such as "ignored_scopes entry".
  void require_match(std::span<const Node> nodes, std::span<const Scope> modules,
                     std::string_view function, std::string_view role) const;

 private:
  struct Expression;
  bool names(const std::string& candidate) const;

  std::string text_;
  std::shared_ptr<const Expression> expression_;
};

/// The nodes that compression may touch. Ignored wins over targeted; no targets means everything.
class ScopeFilter {
 public:
  ScopeFilter() = default;
  ScopeFilter(const std::vector<std::string>& ignored, const std::vector<std::string>& targets);

  const std::vector<Selector>& ignored() const { return ignored_; }
  const std::vector<Selector>& targets() const { return targets_; }

  bool includes(const Node& node) const;
  /// Selector::require_match for every entry.
  void require_matches(std::span<const Node> nodes, std::span<const Scope> modules,
                       std::string_view function) const;

 private:
  std::vector<Selector> ignored_;
  std::vector<Selector> targets_;
};

}  // namespace netfold
