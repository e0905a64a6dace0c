#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <netfold/graph/detail/pattern_part.h>
#include <netfold/graph/error.h>

#include <algorithm>

namespace netfold::detail {
namespace {

using Kind = PatternPart::Kind;

/// True if branches can be the last thing that `part` matches, so that they join nowhere inside it.
bool ends_in_branches(const PatternPart& part) {
  if (part.kind != Kind::kSequence) {
    return part.kind == Kind::kParallel || std::ranges::any_of(part.parts, ends_in_branches);
  }
  for (auto last = part.parts.rbegin(); last != part.parts.rend(); ++last) {
    if (ends_in_branches(*last) || last->kind != Kind::kOptional) {
      return ends_in_branches(*last);
    }
  }
  return false;
}

class Parser {
 public:
  Parser(std::string_view text, const Pattern::Predicates& predicates,
         std::vector<std::string>& operators)
      : text_(text), predicates_(predicates), operators_(operators) {}

  PatternPart run() {
    if (text_.size() > Pattern::kMaxLength) {
      throw Error("Pattern",
                  absl::StrCat("the pattern is longer than ", Pattern::kMaxLength, " characters."));
    }
    PatternPart root = joined();
    if (peek() != '\0' || at_ < text_.size()) {
      fail("expected a name, `(`, `[` or `|`");
    }
    return root;
  }

 private:
  [[noreturn]] void fail(const std::string& cause, const std::string& hint = "") const {
    throw Error("Pattern", absl::StrCat(cause, " at position ", at_, " of \"", std::string(text_),
                                        "\".", hint));
  }

  char peek() {
    while (at_ < text_.size() && absl::ascii_isspace(text_[at_])) {
      ++at_;
    }
    return at_ < text_.size() ? text_[at_] : '\0';
  }

  bool take(char wanted) {
    const bool found = peek() == wanted;
    at_ += found ? 1 : 0;
    return found;
  }

  void expect(char wanted) {
    if (!take(wanted)) {
      fail(absl::StrCat("expected `", std::string(1, wanted), "`"));
    }
  }

  static bool in_name(char letter) {
    return absl::ascii_isalnum(letter) || letter == '_' || letter == ':';
  }

  std::string name() {
    if (!in_name(peek())) {
      fail("expected a name");
    }
    const size_t begin = at_;
    while (at_ < text_.size() && in_name(text_[at_])) {
      ++at_;
    }
    return std::string(text_.substr(begin, at_ - begin));
  }

  PatternPart joined() {
    PatternPart part = alternatives();
    if (ends_in_branches(part)) {
      fail("branches need a node after them to join in");
    }
    return part;
  }

  PatternPart alternatives() {
    if (++depth_ > Pattern::kMaxDepth) {
      fail(absl::StrCat("brackets nest more than ", Pattern::kMaxDepth, " deep"));
    }
    PatternPart part{Kind::kAlternative, {}, {sequence()}};
    while (take('|')) {
      part.parts.push_back(sequence());
    }
    --depth_;
    return part;
  }

  PatternPart sequence() {
    PatternPart part{Kind::kSequence};
    while (part.parts.empty() || in_name(peek()) || peek() == '(' || peek() == '[') {
      PatternPart next = element();
      part.parts.push_back(take('?') ? PatternPart{Kind::kOptional, {}, {std::move(next)}}
                                     : std::move(next));
    }
    return part;
  }

  PatternPart element() {
    if (take('(')) {
      PatternPart group = alternatives();
      expect(')');
      return group;
    }
    if (take('[')) {
      PatternPart branches{Kind::kParallel, {}, {joined()}};
      while (take(',')) {
        branches.parts.push_back(joined());
      }
      expect(']');
      return branches;
    }
    Pattern::Predicate test = test_for(name());
    if (take('{')) {
      test = [test, more = predicate(name())](const Node& node) {
        return test(node) && more(node);
      };
      expect('}');
    }
    return {Kind::kNode, std::move(test)};
  }

  Pattern::Predicate test_for(std::string word) {
    if (word == "_") {
      return [](const Node& node) { return !is_transparent(node.metatype); };
    }
    if (const std::optional<Metatype> type = find_metatype(word)) {
      return [type](const Node& node) { return is_a(node.metatype, *type); };
    }
    constexpr std::string_view kPrefix = "op:";
    word.erase(0, word.starts_with(kPrefix) && !word.starts_with("op::") ? kPrefix.size() : 0);
    operators_.push_back(word);
    return [word](const Node& node) { return node.op == word; };
  }

  Pattern::Predicate predicate(const std::string& word) const {
    const auto found = predicates_.find(word);
    if (found == predicates_.end() || !found->second) {
      std::vector<std::string> known;
      for (const auto& [each, test] : predicates_) {
        known.push_back(each);
      }
      fail("no predicate \"" + word + "\" was given for the name", nearest_names(word, known));
    }
    return found->second;
  }

  std::string_view text_;
  const Pattern::Predicates& predicates_;
  std::vector<std::string>& operators_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace

PatternPart parse_pattern(std::string_view text, const Pattern::Predicates& predicates,
                          std::vector<std::string>& operators) {
  return Parser(text, predicates, operators).run();
}

}  // namespace netfold::detail
