#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace netfold::detail {

/// Writes values into a message for another rank or reads them from one, so that a type lists its
/// fields once for both: in a member `void transfer(Wire& wire) { wire(first, second); }`.
class Wire {
 public:
  /// For writing.
  Wire() = default;
  /// For reading `message`, which must outlive it. What was not on the sender's CPU goes to
  /// `device`.
  Wire(std::string_view message, at::Device device) : unread_(message), device_(device) {}

  template <typename... Values>
  void operator()(Values&... values) {
    (carry(values), ...);
  }

  std::string& written() { return written_; }

 private:
  void carry_bytes(void* bytes, size_t size);
  /// Returns the length that was written or read.
  size_t carry_length(size_t length);

  void carry(std::string& text);
  void carry(at::Device& device);
  void carry(at::Tensor& tensor);

  template <typename T>
  void carry(std::vector<T>& values) {
    values.resize(carry_length(values.size()));
    if constexpr (std::is_arithmetic_v<T>) {
      carry_bytes(values.data(), values.size() * sizeof(T));
    } else {
      for (T& value : values) {
        carry(value);
      }
    }
  }

  template <typename T>
  void carry(T& value) {
    if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
      carry_bytes(&value, sizeof(T));
    } else {
      value.transfer(*this);
    }
  }

  std::string written_;
  /// Unset while writing.
  std::optional<std::string_view> unread_;
  at::Device device_ = at::kCPU;
};

/// The same in every process for tensors with the same type, shape and values.
uint64_t digest_of(const at::Tensor& tensor);

}  // namespace netfold::detail
