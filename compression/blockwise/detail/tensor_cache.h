#pragma once

#include <ATen/core/Tensor.h>
#include <netfold/compression/config/section.h>

#include <filesystem>
#include <memory>

namespace netfold::detail {

/// The key `cache` of an algorithm that works block by block.
struct CacheOptions {
  /// Reads `memory_mb` and `directory`.
  static CacheOptions read(const ConfigSection& cache);

  /// What does not fit in this many bytes goes to a file.
  int64_t budget = int64_t{1024} << 20;
  /// Where that file lies. Empty: the system's folder for temporary files.
  std::filesystem::path directory;
};

/// A tensor in a TensorCache. Its room is free again when the last copy of the handle is gone.
class CachedTensor {
 public:
  struct Entry;

  CachedTensor() = default;
  explicit CachedTensor(std::shared_ptr<const Entry> entry) : entry_(std::move(entry)) {}

  /// On the device that it came from, with the same order of strides. It must not be written.
  at::Tensor get() const;

 private:
  std::shared_ptr<const Entry> entry_;
};

/// Keeps tensors in memory up to a budget, and the rest in one file that has no name, so that
/// nothing is left behind however the process ends. For one thread.
class TensorCache {
 public:
  explicit TensorCache(const CacheOptions& options);

  /// It may share the tensor's memory. Throws an Error if the file cannot be written.
  CachedTensor put(const at::Tensor& tensor);
  /// The most bytes that were ever in memory, and in the file.
  int64_t peak_in_memory() const;
  int64_t peak_on_disk() const;

  struct Store;

 private:
  std::shared_ptr<Store> store_;
};

}  // namespace netfold::detail
