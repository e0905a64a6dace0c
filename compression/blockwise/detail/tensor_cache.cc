#include <ATen/ops/empty.h>
#include <netfold/compression/blockwise/detail/tensor_cache.h>
#include <netfold/graph/error.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <map>
#include <system_error>

namespace netfold::detail {

CacheOptions CacheOptions::read(const ConfigSection& cache) {
  cache.allow({"memory_mb", "directory"});
  CacheOptions options;
  options.budget = cache.integer("memory_mb", options.budget >> 20, {.min = 0, .max = 1e9}) << 20;
  options.directory = cache.string("directory", "");
  std::error_code ignored;
  if (cache.has("directory") && !std::filesystem::is_directory(options.directory, ignored)) {
    cache.fail("directory", "names no folder");
  }
  return options;
}

struct TensorCache::Store {
  struct Extent {
    int64_t offset = 0;
    int64_t bytes = 0;
  };

  /// Tensors' sizes repeat from batch to batch, so freed extents are never split or joined.
  Extent reserve(int64_t bytes) {
    if (const auto fitting = free.lower_bound(bytes); fitting != free.end()) {
      const Extent extent{fitting->second, fitting->first};
      free.erase(fitting);
      return extent;
    }
    return {std::exchange(file_size, file_size + bytes), bytes};
  }

  void open() {
    if (options.directory.empty()) {
      options.directory = std::filesystem::temp_directory_path();
    }
    std::string path = options.directory / "netfold-XXXXXX";
    if (const int descriptor = ::mkstemp(path.data()); descriptor >= 0) {
      file.open(path, std::ios::in | std::ios::out | std::ios::binary);
      ::unlink(path.c_str());
      ::close(descriptor);
    }
  }

  void check() const {
    if (!file.is_open() || !file) {
      throw Error("compress", "cannot keep cached activations in " + options.directory.string() +
                                  ": " + std::generic_category().message(errno) +
                                  ". Set cache.directory, or raise cache.memory_mb.");
    }
  }

  CacheOptions options;
  int64_t in_memory = 0;
  int64_t peak_in_memory = 0;
  std::fstream file;
  int64_t file_size = 0;
  /// Offsets by length.
  std::multimap<int64_t, int64_t> free;
};

struct CachedTensor::Entry {
  Entry(std::shared_ptr<TensorCache::Store> owner, const at::Tensor& tensor)
      : store(std::move(owner)),
        bytes(static_cast<int64_t>(tensor.storage().nbytes())),
        options(tensor.options()),
        sizes(tensor.sizes().vec()),
        strides(tensor.strides().vec()) {
    if (bytes == 0 || store->in_memory + bytes <= store->options.budget) {
      held = tensor;
      store->in_memory += bytes;
      store->peak_in_memory = std::max(store->peak_in_memory, store->in_memory);
      return;
    }
    if (!store->file.is_open()) {
      store->open();
    }
    extent = store->reserve(bytes);
    const at::Tensor whole = tensor.as_strided({bytes / tensor.element_size()}, {1}).cpu();
    store->file.seekp(extent.offset);
    store->file.write(static_cast<const char*>(whole.const_data_ptr()), bytes).flush();
    store->check();
  }
  Entry(const Entry&) = delete;
  Entry& operator=(const Entry&) = delete;
  ~Entry() {
    if (held.defined()) {
      store->in_memory -= bytes;
    } else {
      store->free.emplace(extent.bytes, extent.offset);
    }
  }

  at::Tensor read() const {
    const auto count = bytes / static_cast<int64_t>(options.dtype().itemsize());
    const at::Tensor whole = at::empty({count}, options.device(at::kCPU));
    store->file.seekg(extent.offset);
    store->file.read(static_cast<char*>(whole.mutable_data_ptr()), bytes);
    store->check();
    return whole.to(options.device()).as_strided(sizes, strides);
  }

  std::shared_ptr<TensorCache::Store> store;
  int64_t bytes;
  at::TensorOptions options;
  std::vector<int64_t> sizes;
  std::vector<int64_t> strides;
  /// Undefined if it lies at `extent` of the file.
  at::Tensor held;
  TensorCache::Store::Extent extent;
};

at::Tensor CachedTensor::get() const {
  return entry_->held.defined() ? entry_->held : entry_->read();
}

TensorCache::TensorCache(const CacheOptions& options) : store_(std::make_shared<Store>()) {
  store_->options = options;
}

CachedTensor TensorCache::put(const at::Tensor& tensor) {
  // A view of a part would keep the whole alive.
  const bool is_part = tensor.storage().nbytes() > tensor.nbytes() || tensor.storage_offset() != 0;
  const at::Tensor plain = tensor.detach().resolve_conj().resolve_neg();
  return CachedTensor(
      std::make_shared<const CachedTensor::Entry>(store_, is_part ? plain.clone() : plain));
}

int64_t TensorCache::peak_in_memory() const { return store_->peak_in_memory; }
int64_t TensorCache::peak_on_disk() const { return store_->file_size; }

}  // namespace netfold::detail
