#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace netfold::detail {

/// A regular file that fits in memory, open for reading. Failures are Errors that name `function`
/// and the path.
class InputFile {
 public:
  InputFile(std::filesystem::path path, std::string_view function);
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;
  ~InputFile();

  uint64_t size() const { return size_; }
  void read(uint64_t offset, void* destination, size_t bytes) const;

 private:
  std::filesystem::path path_;
  std::string function_;
  int descriptor_;
  uint64_t size_ = 0;
};

/// Replaces a file all at once. What is written goes to a temporary file beside the target, so the
/// target is whole at every moment, in its old form or its new one. A symbolic link is followed,
/// and a file that is replaced keeps its permissions.
class AtomicFile {
 public:
  AtomicFile(const std::filesystem::path& path, std::string_view function);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  /// Removes the temporary file unless it was committed.
  ~AtomicFile();

  void write(const void* source, size_t bytes);

  /// Flushes to the disk, then renames.
  void commit();

 private:
  [[noreturn]] void fail(int code) const;

  std::filesystem::path target_;
  std::filesystem::path temporary_;
  std::string function_;
  int descriptor_ = -1;
};

}  // namespace netfold::detail
