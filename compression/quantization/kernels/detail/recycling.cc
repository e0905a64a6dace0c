#include <ATen/EmptyTensor.h>
#include <c10/core/alignment.h>
#include <c10/core/impl/alloc_cpu.h>
#include <netfold/compression/quantization/kernels/detail/recycling.h>

#include <deque>
#include <mutex>

namespace netfold::detail {
namespace {

/// malloc keeps smaller blocks itself.
constexpr size_t kSmallest = size_t{128} << 10;
constexpr size_t kMostIdle = size_t{32} << 20;

/// Each block's size lies in front of its data, since a deleter is given nothing else.
struct alignas(c10::gAlignment) Header {
  size_t bytes;
};

class Recycler final : public c10::Allocator {
 public:
  /// Never destroyed, since tensors may outlive any static.
  static Recycler& instance() {
    static auto* const recycler = new Recycler;
    return *recycler;
  }

  c10::DataPtr allocate(size_t bytes) override {
    Header* block = take(bytes);
    block = block != nullptr ? block : new (c10::alloc_cpu(sizeof(Header) + bytes)) Header{bytes};
    const auto give_back = [](void* data) { instance().keep(static_cast<Header*>(data) - 1); };
    return {block + 1, block + 1, give_back, at::kCPU};
  }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  Header* take(size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(idle_, bytes, &Header::bytes);
    if (found == idle_.end()) return nullptr;
    Header* const block = *found;
    idle_.erase(found);
    idle_bytes_ -= bytes;
    return block;
  }

  void keep(Header* block) {
    const std::scoped_lock lock(mutex_);
    idle_.push_front(block);
    for (idle_bytes_ += block->bytes; idle_bytes_ > kMostIdle; idle_.pop_back()) {
      idle_bytes_ -= idle_.back()->bytes;
      c10::free_cpu(idle_.back());
    }
  }

  std::mutex mutex_;
  /// The latest first.
  std::deque<Header*> idle_;
  size_t idle_bytes_ = 0;
};

}  // namespace

at::Tensor allocate_recycled(const at::Tensor& dense) {
  if (dense.nbytes() < kSmallest || dense.nbytes() > kMostIdle) {
    return at::detail::empty_strided_cpu(dense.sizes(), dense.strides(), dense.scalar_type());
  }
  return at::detail::empty_strided_generic(dense.sizes(), dense.strides(), &Recycler::instance(),
                                           c10::DispatchKeySet(c10::DispatchKey::CPU),
                                           dense.scalar_type());
}

}  // namespace netfold::detail
