#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <netfold/compression/checkpoint/detail/file.h>
#include <netfold/graph/error.h>
#include <sys/stat.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <cerrno>
#include <limits>
#include <random>
#include <system_error>
#include <utility>

namespace netfold::detail {
namespace {

namespace fs = std::filesystem;

std::string reason(int code) { return std::generic_category().message(code); }

Error cannot(std::string_view function, std::string_view verb, const fs::path& path,
             std::string_view cause) {
  return {function, absl::StrCat("Cannot ", std::string(verb), " ", path.string(), ": ",
                                 std::string(cause), ".")};
}

/// Memory and swap together.
uint64_t machine_memory() {
  struct sysinfo info{};
  return ::sysinfo(&info) == 0 ? (uint64_t{info.totalram} + info.totalswap) * info.mem_unit
                               : std::numeric_limits<uint64_t>::max();
}

}  // namespace

InputFile::InputFile(fs::path path, std::string_view function)
    : path_(std::move(path)),
      function_(function),
      // Without O_NONBLOCK, a named pipe would wait for a writer before it could be refused.
      descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) {
    throw cannot(function_, "read", path_, reason(errno));
  }
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    throw cannot(function_, "read", path_, "it is not a regular file");
  }
  size_ = status.st_size;
  if (size_ > machine_memory()) {
    ::close(descriptor_);
    throw cannot(function_, "read", path_,
                 absl::StrCat("its ", size_ >> 20, " MiB do not fit in this machine's memory"));
  }
}

InputFile::~InputFile() { ::close(descriptor_); }

void InputFile::read(uint64_t offset, void* destination, size_t bytes) const {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count = ::pread(descriptor_, static_cast<char*>(destination) + done, bytes - done,
                                  static_cast<off_t>(offset + done));
    if (count > 0) {
      done += count;
    } else if (count == 0 || errno != EINTR) {
      throw cannot(function_, "read", path_, count == 0 ? "it ends too soon" : reason(errno));
    }
  }
}

AtomicFile::AtomicFile(const fs::path& path, std::string_view function)
    : target_(path), function_(function) {
  std::error_code error;
  if (fs::path resolved = fs::canonical(path, error); !error) {
    target_ = std::move(resolved);
  }
  struct stat existing{};
  const bool replaces = ::stat(target_.c_str(), &existing) == 0;
  if (replaces && !S_ISREG(existing.st_mode)) {
    throw cannot(function_, "write", target_, "it is not a regular file");
  }
  std::random_device random;
  while (descriptor_ < 0) {
    temporary_ = target_.parent_path() / absl::StrCat(".netfold-", absl::Hex(random()), ".tmp");
    descriptor_ =
        ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : 0666);
    if (descriptor_ < 0 && errno != EEXIST && errno != EINTR) {
      fail(errno);
    }
  }
  if (replaces) {
    // A file system without permissions refuses this, and then there are none to keep.
    ::fchmod(descriptor_, existing.st_mode & 0777);
  }
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) {
    ::close(descriptor_);
  }
  if (!temporary_.empty()) {
    ::unlink(temporary_.c_str());
  }
}

void AtomicFile::write(const void* source, size_t bytes) {
  for (size_t done = 0; done < bytes;) {
    const ssize_t count =
        ::write(descriptor_, static_cast<const char*>(source) + done, bytes - done);
    if (count >= 0) {
      done += count;
    } else if (errno != EINTR) {
      fail(errno);
    }
  }
}

void AtomicFile::commit() {
  if (::fsync(descriptor_) != 0 || ::close(std::exchange(descriptor_, -1)) != 0 ||
      ::rename(temporary_.c_str(), target_.c_str()) != 0) {
    fail(errno);
  }
  temporary_.clear();
  // Makes the rename durable where the folder can be flushed. The file is in place either way.
  const fs::path folder = target_.has_parent_path() ? target_.parent_path() : ".";
  if (const int descriptor = ::open(folder.c_str(), O_RDONLY | O_CLOEXEC); descriptor >= 0) {
    ::fsync(descriptor);
    ::close(descriptor);
  }
}

void AtomicFile::fail(int code) const { throw cannot(function_, "write", target_, reason(code)); }

}  // namespace netfold::detail
