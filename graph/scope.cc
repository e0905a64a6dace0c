#include <absl/strings/str_cat.h>
#include <netfold/graph/detail/hash.h>
#include <netfold/graph/error.h>
#include <netfold/graph/scope.h>

namespace netfold {

namespace {
constexpr int kMaxDepth = 1000;
}

const Scope::Element& Scope::no_element() {
  static const Element none;
  return none;
}

Scope Scope::child(std::string class_name, std::string field) const {
  if (depth() >= kMaxDepth) {
    throw Error("Scope", absl::StrCat("modules nest more than ", kMaxDepth, " deep at ", class_name,
                                      ". Does a module contain itself?"));
  }
  auto next = std::make_shared<Element>();
  const std::string name = field.empty() ? class_name : absl::StrCat(class_name, "[", field, "]");
  next->parent = last_;
  next->text = empty() ? name : absl::StrCat(str(), "/", name);
  next->path = absl::StrCat(path(), path().empty() || field.empty() ? "" : ".", field);
  next->hash = detail::mix(hash(), detail::hash_text(name));
  next->depth = depth() + 1;
  next->class_name = std::move(class_name);
  next->field = std::move(field);
  Scope scope;
  scope.last_ = std::move(next);
  return scope;
}

Scope Scope::parent() const {
  Scope scope;
  scope.last_ = element().parent;
  return scope;
}

bool Scope::contains(const Scope& other) const {
  const Element* ancestor = other.last_.get();
  while (ancestor != nullptr && ancestor->depth > depth()) {
    ancestor = ancestor->parent.get();
  }
  return empty() || (ancestor != nullptr && ancestor->hash == hash());
}

std::string make_address(const Scope& scope, std::string_view op, int64_t index) {
  return absl::StrCat(scope.str(), scope.empty() ? "" : "/", std::string(op), "_", index);
}

std::string plain_class_name(std::string_view qualified) {
  // Template arguments and the parentheses of "(anonymous namespace)" may hold separators.
  std::string name;
  int nesting = 0;
  for (const char letter : qualified) {
    if (letter == '<' || letter == '(') {
      ++nesting;
    } else if (letter == '>' || letter == ')') {
      --nesting;
    } else if (nesting == 0 && (letter == ':' || letter == '.')) {
      name.clear();
    } else if (nesting == 0) {
      name.push_back(letter);
    }
  }
  constexpr std::string_view kSuffix = "Impl";
  if (name.size() > kSuffix.size() && name.ends_with(kSuffix)) {
    name.resize(name.size() - kSuffix.size());
  }
  return name;
}

}  // namespace netfold
