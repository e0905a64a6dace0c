#include <netfold/compression/checkpoint/safetensors.h>
#include <netfold/compression/quantization/reconstruction/detail/finished_blocks.h>
#include <netfold/graph/error.h>

namespace netfold::detail {
namespace {

constexpr const char* kFingerprint = "netfold.reconstruction";

}  // namespace

FinishedBlocks::FinishedBlocks(std::filesystem::path folder, size_t fingerprint)
    : folder_(std::move(folder)), fingerprint_(std::to_string(fingerprint)) {
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) {
    throw Error("compress", "cannot make the resume_directory " + folder_.string() + ": " +
                                error.message() + ".");
  }
}

std::filesystem::path FinishedBlocks::path_of(size_t block) const {
  return folder_ / absl::StrCat("block_", block, ".safetensors");
}

std::optional<BlockResult> FinishedBlocks::find(size_t block, const BlockResult& like) const {
  if (!std::filesystem::exists(path_of(block))) {
    return std::nullopt;
  }
  TensorFile file = read_safetensors(path_of(block));
  const auto alike = [](const auto& a, const auto& b) {
    return a.first == b.first && a.second.sizes() == b.second.sizes() &&
           a.second.dtype() == b.second.dtype();
  };
  if (file.metadata[kFingerprint] != fingerprint_ ||
      !std::ranges::equal(file.tensors, like, alike)) {
    throw Error("compress", path_of(block).string() +
                                " comes from other weights, data or settings. Empty the "
                                "resume_directory, or name another.");
  }
  return std::move(file.tensors);
}

void FinishedBlocks::keep(size_t block, const BlockResult& result) const {
  write_safetensors(path_of(block), {result, {{kFingerprint, fingerprint_}}});
}

}  // namespace netfold::detail
