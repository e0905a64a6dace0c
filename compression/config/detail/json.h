#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace netfold::detail {

/// A JSON value whose objects keep the order of the file.
struct Json {
  struct Member;
  using List = std::vector<Json>;
  using Object = std::vector<Member>;

  /// Integers beyond the range of int64_t are held as doubles.
  std::variant<std::nullptr_t, bool, int64_t, double, std::string, List, Object> value;

  /// The value if it has this type, or else null.
  template <typename T>
  const T* as() const {
    return std::get_if<T>(&value);
  }

  /// The member called `key`; null if there is none or this is no object.
  const Json* find(std::string_view key) const;

  /// A short form for error messages, such as `"abc"`, `1.5` or `a list`.
  std::string describe() const;
};

struct Json::Member {
  std::string key;
  Json value;
};

struct JsonOptions {
  /// The function and the input that errors name.
  std::string_view function;
  std::string_view source;
  bool allow_comments = false;
  /// Limits that bound the stack and the memory that a hostile text can take.
  size_t max_depth = 64;
  size_t max_values = 4'000'000;
};

/// Throws an Error for bad syntax, with its line and column, for a duplicate key, and as soon as a
/// limit is passed. A byte order mark is passed over.
Json parse_json(std::string_view text, const JsonOptions& options);

/// `text` in quotation marks, cut short if it is long.
std::string in_quotes(std::string_view text);

}  // namespace netfold::detail
