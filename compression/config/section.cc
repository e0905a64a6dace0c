#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <c10/util/StringUtil.h>
#include <netfold/compression/config/detail/json.h>
#include <netfold/compression/config/section.h>
#include <netfold/graph/error.h>

#include <algorithm>
#include <cmath>
#include <optional>

namespace netfold {
namespace {

using detail::Json;

constexpr std::string_view kFunction = "config";

[[noreturn]] void refuse(const std::string& path, const Json& value, std::string_view wanted,
                         std::string_view hint = "") {
  throw Error(kFunction, absl::StrCat(path, " is ", value.describe(), ", but must be ",
                                      std::string(wanted), ".", std::string(hint)));
}

bool contains(const Bounds& bounds, double value) {
  return (bounds.open_min ? value > bounds.min : value >= bounds.min) &&
         (bounds.open_max ? value < bounds.max : value <= bounds.max);
}

std::string describe(std::string_view kind, const Bounds& bounds) {
  std::vector<std::string> limits;
  if (std::isfinite(bounds.min)) {
    limits.push_back(absl::StrCat(bounds.open_min ? "above " : "at least ", bounds.min));
  }
  if (std::isfinite(bounds.max)) {
    limits.push_back(absl::StrCat(bounds.open_max ? "below " : "at most ", bounds.max));
  }
  return absl::StrCat(std::string(kind), limits.empty() ? "" : " that is ",
                      absl::StrJoin(limits, " and "));
}

int64_t to_integer(const Json& value, const std::string& path, const Bounds& bounds) {
  std::optional<int64_t> whole;
  if (const auto* exact = value.as<int64_t>()) {
    whole = *exact;
  } else if (const auto* real = value.as<double>();
             real != nullptr && std::trunc(*real) == *real && std::abs(*real) < 0x1p63) {
    whole = static_cast<int64_t>(*real);
  }
  if (!whole || !contains(bounds, static_cast<double>(*whole))) {
    refuse(path, value, describe("an integer", bounds));
  }
  return *whole;
}

double to_number(const Json& value, const std::string& path, const Bounds& bounds) {
  std::optional<double> number;
  if (const auto* whole = value.as<int64_t>()) {
    number = static_cast<double>(*whole);
  } else if (const auto* real = value.as<double>()) {
    number = *real;
  }
  if (!number || !contains(bounds, *number)) {
    refuse(path, value, describe("a number", bounds));
  }
  return *number;
}

std::string to_text(const Json& value, const std::string& path) {
  if (value.as<std::string>() == nullptr) {
    refuse(path, value, "a string");
  }
  return *value.as<std::string>();
}

/// Applies `read(item, its path)` to each item of a list, or to a value that is no list.
template <typename Read>
auto read_list(const Json* value, const std::string& path, const Read& read) {
  std::vector<decltype(read(*value, path))> items;
  if (value == nullptr) {
    return items;
  }
  if (const auto* list = value->as<Json::List>()) {
    for (const Json& item : *list) {
      items.push_back(read(item, absl::StrCat(path, "[", items.size(), "]")));
    }
  } else {
    items.push_back(read(*value, path));
  }
  return items;
}

std::string nearest(std::string_view wanted, const ConfigSection::Names& names) {
  return nearest_names(wanted, std::vector<std::string>(names.begin(), names.end()));
}

}  // namespace

ConfigSection::ConfigSection(std::shared_ptr<const Json> object, std::string path)
    : object_(std::move(object)), path_(std::move(path)) {}

std::string ConfigSection::path_of(std::string_view key) const {
  return absl::StrCat(path_, path_.empty() ? "" : ".", std::string(key));
}

bool ConfigSection::has(std::string_view key) const { return find(key) != nullptr; }

bool ConfigSection::has_object(std::string_view key) const {
  return has(key) && find(key)->as<Json::Object>() != nullptr;
}

void ConfigSection::allow(const Names& keys, const Names& more_keys) const {
  if (!object_) {
    return;
  }
  Names allowed = keys;
  allowed.insert(allowed.end(), more_keys.begin(), more_keys.end());
  for (const auto& [key, value] : *object_->as<Json::Object>()) {
    if (!std::ranges::contains(allowed, key)) {
      throw Error(
          kFunction,
          absl::StrCat("Unknown key ", detail::in_quotes(path_of(key)), ".", nearest(key, allowed),
                       " Allowed: ", allowed.empty() ? "none" : c10::Join(", ", allowed), "."));
    }
  }
}

void ConfigSection::require(std::string_view key) const {
  if (!has(key)) {
    fail(key, "is missing");
  }
}

void ConfigSection::fail(std::string_view key, std::string_view cause) const {
  throw Error(kFunction, absl::StrCat(path_of(key), " ", std::string(cause), "."));
}

int64_t ConfigSection::integer(std::string_view key, int64_t fallback, Bounds bounds) const {
  return has(key) ? to_integer(*find(key), path_of(key), bounds) : fallback;
}

double ConfigSection::number(std::string_view key, double fallback, Bounds bounds) const {
  return has(key) ? to_number(*find(key), path_of(key), bounds) : fallback;
}

bool ConfigSection::boolean(std::string_view key, bool fallback) const {
  const Json* value = find(key);
  if (value != nullptr && value->as<bool>() == nullptr) {
    refuse(path_of(key), *value, "true or false");
  }
  return value != nullptr ? *value->as<bool>() : fallback;
}

std::string ConfigSection::string(std::string_view key, std::string_view fallback) const {
  return has(key) ? to_text(*find(key), path_of(key)) : std::string(fallback);
}

std::string ConfigSection::choice(std::string_view key, std::string_view fallback,
                                  const Names& choices) const {
  return std::string(has(key) ? choices[choice_index(key, choices)] : fallback);
}

std::vector<std::string> ConfigSection::strings(std::string_view key) const {
  return read_list(find(key), path_of(key), to_text);
}

std::vector<int64_t> ConfigSection::integers(std::string_view key, Bounds bounds) const {
  return read_list(find(key), path_of(key), [&](const Json& item, const std::string& path) {
    return to_integer(item, path, bounds);
  });
}

std::vector<double> ConfigSection::numbers(std::string_view key, Bounds bounds) const {
  return read_list(find(key), path_of(key), [&](const Json& item, const std::string& path) {
    return to_number(item, path, bounds);
  });
}

std::vector<ConfigSection> ConfigSection::children(std::string_view key) const {
  return read_list(find(key), path_of(key), [&](const Json& item, const std::string& path) {
    return section_at(item, path);
  });
}

ConfigSection ConfigSection::child(std::string_view key) const {
  return has(key) ? section_at(*find(key), path_of(key)) : ConfigSection(nullptr, path_of(key));
}

std::vector<std::pair<std::string, ConfigSection>> ConfigSection::entries() const {
  std::vector<std::pair<std::string, ConfigSection>> entries;
  if (object_) {
    for (const auto& [key, value] : *object_->as<Json::Object>()) {
      entries.emplace_back(
          key, section_at(value, absl::StrCat(path_, "[", detail::in_quotes(key), "]")));
    }
  }
  return entries;
}

const Json* ConfigSection::find(std::string_view key) const {
  return object_ ? object_->find(key) : nullptr;
}

ConfigSection ConfigSection::section_at(const Json& value, std::string path) const {
  if (value.as<Json::Object>() == nullptr) {
    refuse(path, value, "an object");
  }
  return {std::shared_ptr<const Json>(object_, &value), std::move(path)};
}

size_t ConfigSection::choice_index(std::string_view key, const Names& choices) const {
  const Json& value = *find(key);
  const auto* text = value.as<std::string>();
  const auto found = text != nullptr ? std::ranges::find(choices, *text) : choices.end();
  if (found == choices.end()) {
    refuse(path_of(key), value, absl::StrCat("one of: ", c10::Join(", ", choices)),
           text != nullptr ? nearest(*text, choices) : "");
  }
  return found - choices.begin();
}

}  // namespace netfold
