#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <map>
#include <string>

namespace netfold {

/// What a safetensors file holds.
struct TensorFile {
  std::map<std::string, at::Tensor> tensors;
  std::map<std::string, std::string> metadata;
};

/// Reads every tensor to the CPU. The whole header is checked against the file's size first, so
/// tensors never take more memory than the file has bytes. A truncated or malformed file is an
/// Error that names the cause.
TensorFile read_safetensors(const std::filesystem::path& path);

/// Takes dense tensors of any device and strides; tensors that share storage are each written
/// whole. If the write fails or the process dies, an earlier file at `path` stays as it was.
void write_safetensors(const std::filesystem::path& path, const TensorFile& contents);

}  // namespace netfold
