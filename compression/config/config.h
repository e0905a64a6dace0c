#pragma once

#include <netfold/compression/config/section.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace netfold {

/// One entry of `input_info`: how to make an example input where none is given.
struct ConfiguredInput {
  enum class Type : uint8_t { kFloat, kLong };
  enum class Filler : uint8_t { kOnes, kZeros, kRandom };

  /// The whole shape, batch included.
  std::vector<int64_t> sample_size;
  Type type = Type::kFloat;
  Filler filler = Filler::kOnes;
  /// Empty for a positional argument.
  std::string keyword;
};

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

  const std::vector<ConfiguredInput>& input_infos() const { return input_infos_; }

  /// The top-level selectors, which hold for every algorithm.
  const std::vector<std::string>& ignored_scopes() const { return ignored_scopes_; }
  const std::vector<std::string>& target_scopes() const { return target_scopes_; }

  /// The text that was parsed.
  const std::string& text() const { return text_; }

 private:
  Config(std::string_view text, std::string_view function, std::string_view source);

  std::string text_ = "{}";
  std::vector<ConfigSection> algorithms_;
  std::vector<ConfiguredInput> input_infos_;
  std::vector<std::string> ignored_scopes_;
  std::vector<std::string> target_scopes_;
};

}  // namespace netfold
