#pragma once

#include <netfold/compression/config/section.h>
#include <netfold/runtime/example.h>

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace netfold {

/// A compression configuration: JSON with comments, in NNCF 2's layout.
///
/// Loading checks the syntax and the top-level keys that netfold knows, and passes over the others,
/// which belong to the user's training script. Each algorithm checks its own section.
class Config {
 public:
  /// Longer or more deeply nested texts are refused.
  static constexpr size_t kMaxBytes = size_t{4} << 20;
  static constexpr size_t kMaxDepth = 64;

  /// No algorithms.
  Config() = default;

  static Config load(const std::filesystem::path& path);
  static Config parse(std::string_view text);

  /// One section for each object under `compression`. Each has a string at "algorithm".
  const std::vector<ConfigSection>& algorithms() const { return algorithms_; }

  const std::vector<InputInfo>& input_infos() const { return input_infos_; }

  /// The top-level selectors, which hold for every algorithm.
  const std::vector<std::string>& ignored_scopes() const { return ignored_scopes_; }
  const std::vector<std::string>& target_scopes() const { return target_scopes_; }

  /// The text that was parsed.
  const std::string& text() const { return text_; }

 private:
  Config(std::string_view text, std::string_view function, std::string_view source);

  std::string text_ = "{}";
  std::vector<ConfigSection> algorithms_;
  std::vector<InputInfo> input_infos_;
  std::vector<std::string> ignored_scopes_;
  std::vector<std::string> target_scopes_;
};

}  // namespace netfold
