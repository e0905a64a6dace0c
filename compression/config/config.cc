#include <absl/strings/str_cat.h>
#include <netfold/compression/config/config.h>
#include <netfold/compression/config/detail/json.h>
#include <netfold/graph/error.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

namespace netfold {
namespace {

/// Stops once the text is too long to be a configuration, so that an endless file is refused too.
std::string read_text(const std::filesystem::path& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "rb"), std::fclose);
  std::string text;
  std::array<char, 1 << 14> block{};
  while (file && std::feof(file.get()) == 0 && std::ferror(file.get()) == 0 &&
         text.size() <= Config::kMaxBytes) {
    text.append(block.data(), std::fread(block.data(), 1, block.size(), file.get()));
  }
  if (!file || std::ferror(file.get()) != 0) {
    const std::string cause = std::generic_category().message(errno);
    throw Error("Config::load", absl::StrCat("Cannot read ", path.string(), ": ", cause, "."));
  }
  return text;
}

InputInfo read_input(const ConfigSection& section) {
  section.allow({"sample_size", "type", "filler", "keyword"});
  section.require("sample_size");
  return {.shape = section.integers("sample_size", {.min = 1}),
          .dtype = section.choice("type", at::kFloat, {{"float", at::kFloat}, {"long", at::kLong}}),
          .filler = section.choice(
              "filler", Filler::kOnes,
              {{"ones", Filler::kOnes}, {"zeros", Filler::kZeros}, {"random", Filler::kRandom}}),
          .keyword = section.string("keyword", "")};
}

}  // namespace

Config Config::load(const std::filesystem::path& path) {
  return {read_text(path), "Config::load", path.string()};
}

Config Config::parse(std::string_view text) { return {text, "Config::parse", "The configuration"}; }

Config::Config(std::string_view text, std::string_view function, std::string_view source) {
  if (text.size() > kMaxBytes) {
    throw Error(function,
                absl::StrCat(std::string(source), " is longer than ", kMaxBytes >> 20, " MiB."));
  }
  const auto json = std::make_shared<const detail::Json>(detail::parse_json(
      text,
      {.function = function, .source = source, .allow_comments = true, .max_depth = kMaxDepth}));
  if (json->as<detail::Json::Object>() == nullptr) {
    throw Error(function, absl::StrCat(std::string(source), " is ", json->describe(),
                                       ", but must be an object."));
  }
  text_ = text;

  const ConfigSection root(json, "");
  algorithms_ = root.children("compression");
  for (const ConfigSection& algorithm : algorithms_) {
    algorithm.require("algorithm");
    algorithm.string("algorithm", "");
  }
  for (const ConfigSection& input : root.children("input_info")) {
    input_infos_.push_back(read_input(input));
  }
  ignored_scopes_ = root.strings("ignored_scopes");
  target_scopes_ = root.strings("target_scopes");

  // Every valid value of these describes what netfold does anyway.
  root.choice("target_device", "ANY", {"ANY", "CPU"});
  root.strings("scopes_without_shape_matching");
}

}  // namespace netfold
