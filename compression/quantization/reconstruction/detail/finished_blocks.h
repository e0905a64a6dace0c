#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <map>
#include <optional>

namespace netfold::detail {

/// What reconstruction found for one block, by name.
using BlockResult = std::map<std::string, at::Tensor>;

/// A folder with a safetensors file for each finished block.
class FinishedBlocks {
 public:
  /// Makes the folder if it is missing. `fingerprint` stands for the model and the settings.
  FinishedBlocks(std::filesystem::path folder, size_t fingerprint);

  /// Nothing if the block has no file. One that has another fingerprint, or other names, shapes or
  /// types than `like`, is an Error.
  std::optional<BlockResult> find(size_t block, const BlockResult& like) const;
  void keep(size_t block, const BlockResult& result) const;

 private:
  std::filesystem::path path_of(size_t block) const;

  std::filesystem::path folder_;
  std::string fingerprint_;
};

}  // namespace netfold::detail
