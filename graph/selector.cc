#include <absl/strings/str_replace.h>
#include <netfold/graph/error.h>
#include <netfold/graph/selector.h>
#include <re2/re2.h>

#include <algorithm>

namespace netfold {
namespace {

constexpr std::string_view kRegexPrefix = "{re}";

std::string without_nncf_spellings(std::string text) {
  static const RE2 layer_prefix("NNCF([A-Z])");
  static const RE2 python_operator("__[ir]?(add|sub|mul|matmul|pow)__");
  static const RE2 division("__[ir]?(?:true)?div__");
  RE2::GlobalReplace(&text, layer_prefix, "\\1");
  RE2::GlobalReplace(&text, python_operator, "\\1");
  RE2::GlobalReplace(&text, division, "div");
  return text;
}

RE2::Options quiet() {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_dot_nl(true);
  return options;
}

std::string to_regex(const std::string& text) {
  const std::string plain = without_nncf_spellings(text);
  if (plain.starts_with(kRegexPrefix)) {
    return plain.substr(kRegexPrefix.size());
  }
  return "^" + absl::StrReplaceAll(RE2::QuoteMeta(plain), {{"\\*", ".*"}, {"\\?", "."}}) + "$";
}

}  // namespace

struct Selector::Expression {
  explicit Expression(const std::string& pattern) : regex(pattern, quiet()) {}
  RE2 regex;
};

Selector::Selector(std::string text)
    : text_(std::move(text)), expression_(std::make_shared<Expression>(to_regex(text_))) {
  if (text_.empty() || text_ == kRegexPrefix) {
    throw Error("Selector", "a selector is empty. Use \"*\" for everything.");
  }
  if (!expression_->regex.ok()) {
    throw Error("Selector", "\"" + text_ + "\" is not a valid RE2 expression: " +
                                expression_->regex.error() + ".");
  }
}

bool Selector::names(const std::string& candidate) const {
  // A module may really be called what NNCF's spellings are rewritten from.
  return !candidate.empty() &&
         (candidate == text_ || RE2::PartialMatch(candidate, expression_->regex));
}

bool Selector::covers(const Scope& scope) const {
  for (Scope at = scope; !at.empty(); at = at.parent()) {
    if (names(at.str()) || names(at.path())) {
      return true;
    }
  }
  return false;
}

bool Selector::covers(const Node& node) const { return names(node.address) || covers(node.scope); }

void Selector::require_match(std::span<const Node> nodes, std::span<const Scope> modules,
                             std::string_view function, std::string_view role) const {
  const auto covered = [this](const auto& item) { return covers(item); };
  if (std::ranges::any_of(nodes, covered) || std::ranges::any_of(modules, covered)) {
    return;
  }
  const bool wants_path = text_.find_first_of("/[") == std::string::npos;
  std::vector<std::string> names;
  const auto add_scope = [&](const Scope& scope) {
    for (Scope at = scope; !at.empty(); at = at.parent()) {
      names.push_back(wants_path ? at.path() : at.str());
    }
  };
  for (const Node& node : nodes) {
    names.push_back(node.address);
    add_scope(node.scope);
  }
  std::ranges::for_each(modules, add_scope);
  throw Error(function, std::string(role) + " \"" + text_ + "\" matches nothing." +
                            nearest_names(text_, std::move(names)));
}

ScopeFilter::ScopeFilter(const std::vector<std::string>& ignored,
                         const std::vector<std::string>& targets)
    : ignored_(ignored.begin(), ignored.end()), targets_(targets.begin(), targets.end()) {}

bool ScopeFilter::includes(const Node& node) const {
  const auto covers = [&](const Selector& selector) { return selector.covers(node); };
  return std::ranges::none_of(ignored_, covers) &&
         (targets_.empty() || std::ranges::any_of(targets_, covers));
}

void ScopeFilter::require_matches(std::span<const Node> nodes, std::span<const Scope> modules,
                                  std::string_view function) const {
  for (const Selector& selector : ignored_) {
    selector.require_match(nodes, modules, function, "ignored_scopes entry");
  }
  for (const Selector& selector : targets_) {
    selector.require_match(nodes, modules, function, "target_scopes entry");
  }
}

}  // namespace netfold
