#include <absl/container/flat_hash_set.h>
#include <absl/strings/str_cat.h>
#include <netfold/compression/config/detail/json.h>
#include <netfold/graph/error.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

namespace netfold::detail {
namespace {

/// Cuts between UTF-8 characters.
std::string shortened(std::string_view text, size_t limit) {
  if (text.size() <= limit) {
    return std::string(text);
  }
  while (limit > 0 && (static_cast<unsigned char>(text[limit]) & 0xC0) == 0x80) {
    --limit;
  }
  return std::string(text.substr(0, limit)) + "...";
}

/// Builds the tree from the parser's events.
class Builder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  Builder(std::string_view text, const JsonOptions& options) : text_(text), options_(options) {}

  Json take() { return std::move(root_); }

  [[noreturn]] void fail_at(size_t offset, std::string_view cause) const {
    const std::string_view before = text_.substr(0, offset);
    const size_t line_start = before.rfind('\n') + 1;
    fail(absl::StrCat("line ", std::ranges::count(before, '\n') + 1, ", column ",
                      before.size() - line_start + 1, ": ", std::string(cause)));
  }

  bool null() override { return add({nullptr}); }
  bool boolean(bool value) override { return add({value}); }
  bool number_integer(int64_t value) override { return add({value}); }
  bool number_unsigned(uint64_t value) override {
    return std::in_range<int64_t>(value) ? add({static_cast<int64_t>(value)})
                                         : add({static_cast<double>(value)});
  }
  bool number_float(double value, const std::string& /*text*/) override { return add({value}); }
  bool string(std::string& value) override { return add({std::move(value)}); }
  bool binary(binary_t& /*value*/) override { fail("binary values are not JSON"); }
  bool start_object(size_t /*size*/) override { return open({Json::Object()}); }
  bool start_array(size_t /*size*/) override { return open({Json::List()}); }
  bool end_object() override { return close(); }
  bool end_array() override { return close(); }

  bool key(std::string& name) override {
    open_.back().key = name;
    if (!open_.back().keys.insert(name).second) {
      fail(absl::StrCat("the key ", in_quotes(path()), " appears twice"));
    }
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    // The library's message starts with its own code and location, and ends with raw input.
    std::string_view cause = error.what();
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash != std::string_view::npos ? dash + 3 : cause.find("] ") + 2);
    fail_at(std::max<size_t>(position, 1) - 1,
            shortened(cause.substr(0, cause.find("; last read")), 200));
  }

 private:
  struct Container {
    Json value;
    std::string key;
    absl::flat_hash_set<std::string> keys;
  };

  [[noreturn]] void fail(std::string_view cause) const {
    throw Error(options_.function,
                absl::StrCat(std::string(options_.source), ": ", std::string(cause), "."));
  }

  std::string path() const {
    std::string path;
    for (const Container& container : open_) {
      if (const auto* list = container.value.as<Json::List>()) {
        absl::StrAppend(&path, "[", list->size(), "]");
      } else {
        absl::StrAppend(&path, path.empty() ? "" : ".", container.key);
      }
    }
    return path;
  }

  bool add(Json value) {
    if (++values_ > options_.max_values) {
      fail(absl::StrCat("it holds more than ", options_.max_values, " values"));
    }
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (auto* list = std::get_if<Json::List>(&open_.back().value.value)) {
      list->push_back(std::move(value));
    } else {
      std::get<Json::Object>(open_.back().value.value)
          .push_back({std::move(open_.back().key), std::move(value)});
    }
    return true;
  }

  bool open(Json container) {
    if (open_.size() == options_.max_depth) {
      fail(absl::StrCat("it nests more than ", options_.max_depth, " levels deep"));
    }
    open_.emplace_back().value = std::move(container);
    return true;
  }

  bool close() {
    Json finished = std::move(open_.back().value);
    open_.pop_back();
    return add(std::move(finished));
  }

  std::string_view text_;
  const JsonOptions& options_;
  std::vector<Container> open_;
  size_t values_ = 0;
  Json root_;
};

}  // namespace

const Json* Json::find(std::string_view key) const {
  if (const auto* members = as<Object>()) {
    for (const auto& [name, member] : *members) {
      if (name == key) {
        return &member;
      }
    }
  }
  return nullptr;
}

std::string Json::describe() const {
  if (const auto* flag = as<bool>()) {
    return *flag ? "true" : "false";
  }
  if (const auto* whole = as<int64_t>()) {
    return absl::StrCat(*whole);
  }
  if (const auto* number = as<double>()) {
    return nlohmann::json(*number).dump();
  }
  if (const auto* text = as<std::string>()) {
    return in_quotes(*text);
  }
  if (as<List>() != nullptr) {
    return "a list";
  }
  return as<Object>() != nullptr ? "an object" : "null";
}

Json parse_json(std::string_view text, const JsonOptions& options) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) {
    text.remove_prefix(kByteOrderMark.size());
  }
  Builder builder(text, options);
  // The parser would take a zero byte for the end of the text.
  if (const size_t zero = text.find('\0'); zero != std::string_view::npos) {
    builder.fail_at(zero, "found a zero byte; the text must be UTF-8");
  }
  nlohmann::json::sax_parse(text, &builder, nlohmann::json::input_format_t::json, /*strict=*/true,
                            options.allow_comments);
  return builder.take();
}

std::string in_quotes(std::string_view text) {
  return absl::StrCat("\"", shortened(text, 200), "\"");
}

}  // namespace netfold::detail
