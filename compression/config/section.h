#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace netfold {
namespace detail {
struct Json;
}

/// The values that a number may take. Both ends are included unless they are marked open.
struct Bounds {
  double min = -std::numeric_limits<double>::infinity();
  double max = std::numeric_limits<double>::infinity();
  bool open_min = false;
  bool open_max = false;
};

/// One object of a configuration, read by type. A cheap handle that keeps the parsed text alive.
///
/// A getter gives its fallback for an absent key. For a wrong type or value it throws an Error that
/// names the key's path and what is allowed.
class ConfigSection {
 public:
  using Names = std::vector<std::string_view>;

  /// A section without keys.
  ConfigSection() = default;
  ConfigSection(std::shared_ptr<const detail::Json> object, std::string path);

  /// Where the section stands in its file, such as "compression[1].params".
  const std::string& path() const { return path_; }
  std::string path_of(std::string_view key) const;

  bool has(std::string_view key) const;
  bool has_object(std::string_view key) const;

  /// Refuses any key that is in neither list.
  void allow(const Names& keys, const Names& more_keys = {}) const;

  /// Refuses the section if it lacks `key`.
  void require(std::string_view key) const;

  /// Throws an Error that reads "<path of key> <cause>.", for rules that no getter checks.
  [[noreturn]] void fail(std::string_view key, std::string_view cause) const;

  /// A whole number may be written as 100, 100.0 or 1e2.
  int64_t integer(std::string_view key, int64_t fallback, Bounds bounds = {}) const;
  double number(std::string_view key, double fallback, Bounds bounds = {}) const;
  bool boolean(std::string_view key, bool fallback) const;
  std::string string(std::string_view key, std::string_view fallback) const;
  std::string choice(std::string_view key, std::string_view fallback, const Names& choices) const;

  /// The value that `choices` pairs with the string at `key`.
  template <typename T>
  T choice(std::string_view key, T fallback,
           std::initializer_list<std::pair<std::string_view, T>> choices) const {
    Names names;
    for (const auto& entry : choices) {
      names.push_back(entry.first);
    }
    return has(key) ? choices.begin()[choice_index(key, names)].second : fallback;
  }

  /// Lists are empty for an absent key, and one value counts as a list of one.
  std::vector<std::string> strings(std::string_view key) const;
  std::vector<int64_t> integers(std::string_view key, Bounds bounds = {}) const;
  std::vector<double> numbers(std::string_view key, Bounds bounds = {}) const;
  std::vector<ConfigSection> children(std::string_view key) const;

  /// The object at `key`; a section without keys if it is absent.
  ConfigSection child(std::string_view key) const;

  /// This section as a map from names to objects, in the order of the file.
  std::vector<std::pair<std::string, ConfigSection>> entries() const;

  /// The parsed object; null for a section without keys.
  const detail::Json* json() const { return object_.get(); }

 private:
  const detail::Json* find(std::string_view key) const;
  ConfigSection section_at(const detail::Json& value, std::string path) const;
  size_t choice_index(std::string_view key, const Names& choices) const;

  std::shared_ptr<const detail::Json> object_;
  std::string path_;
};

}  // namespace netfold
