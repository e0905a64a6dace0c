#include <ATen/ops/empty.h>
#include <netfold/compression/distributed/detail/wire.h>
#include <netfold/graph/detail/hash.h>
#include <netfold/graph/error.h>

namespace netfold::detail {
namespace {

at::Tensor dense_on_host(const at::Tensor& tensor) {
  return tensor.detach().to_dense().cpu().resolve_conj().resolve_neg().contiguous();
}

std::string_view bytes_of(const at::Tensor& dense) {
  return {static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()};
}

void require_bytes(std::string_view unread, size_t size) {
  if (size > unread.size()) {
    throw Error("compress",
                "another rank's message is too short. All ranks need the same build of netfold.");
  }
}

}  // namespace

void Wire::carry_bytes(void* bytes, size_t size) {
  if (!unread_) {
    written_.append(static_cast<const char*>(bytes), size);
    return;
  }
  require_bytes(*unread_, size);
  std::copy_n(unread_->data(), size, static_cast<char*>(bytes));
  unread_->remove_prefix(size);
}

size_t Wire::carry_length(size_t length) {
  carry(length);
  if (unread_) {
    require_bytes(*unread_, length);
  }
  return length;
}

void Wire::carry(std::string& text) {
  text.resize(carry_length(text.size()));
  carry_bytes(text.data(), text.size());
}

void Wire::carry(at::Device& device) {
  bool on_host = device.is_cpu();
  carry(on_host);
  if (unread_) {
    device = on_host ? at::kCPU : device_;
  }
}

void Wire::carry(at::Tensor& tensor) {
  bool defined = tensor.defined();
  carry(defined);
  if (!defined) {
    tensor.reset();
    return;
  }
  std::vector<int64_t> shape = unread_ ? std::vector<int64_t>() : tensor.sizes().vec();
  at::ScalarType type = unread_ ? at::kFloat : tensor.scalar_type();
  at::Device device = unread_ ? device_ : tensor.device();
  (*this)(shape, type, device);
  if (!unread_) {
    written_ += bytes_of(dense_on_host(tensor));
    return;
  }
  const at::Tensor values = at::empty(shape, type);
  carry_bytes(values.mutable_data_ptr(), values.nbytes());
  tensor = values.to(device);
}

uint64_t digest_of(const at::Tensor& tensor) {
  const uint64_t form = hash_text(c10::str(tensor.scalar_type(), tensor.sizes()));
  return tensor.is_meta()
             ? form
             : mix(form, std::hash<std::string_view>()(bytes_of(dense_on_host(tensor))));
}

}  // namespace netfold::detail
