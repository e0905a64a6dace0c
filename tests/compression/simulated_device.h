#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/impl/FakeGuardImpl.h>
#include <torch/library.h>
#include <torch/torch.h>

#include <mutex>

// An accelerator whose operators are the CPU's. As a GPU does, it refuses to mix its tensors with
// the host's, and it notes each operator that would make the host wait for it. Include it in one
// source of a program.
namespace netfold::test {

inline const at::Device kSimulated(at::kPrivateUse1, 0);

namespace simulation {

inline std::mutex mutex;
inline std::vector<std::string> waits;

inline void note_wait(const std::string& name) {
  const std::scoped_lock lock(mutex);
  waits.push_back(name);
}

struct Allocator final : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    void* const data = std::malloc(size);
    return {data, data, &std::free, kSimulated};
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
};
inline Allocator allocator;

struct Hooks final : at::PrivateUse1HooksInterface {
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*index*/) const override {
    return at::detail::getDefaultCPUGenerator();
  }
};

inline at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides,
                                std::optional<at::ScalarType> type,
                                std::optional<at::Layout> /*layout*/ = {},
                                std::optional<at::Device> /*device*/ = {},
                                std::optional<bool> /*pinned*/ = {}) {
  return at::detail::empty_strided_generic(sizes, strides, &allocator,
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           c10::dtype_or_default(type));
}

inline at::Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type,
                        std::optional<at::Layout> /*layout*/, std::optional<at::Device> /*device*/,
                        std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, &allocator,
                                   c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                   c10::dtype_or_default(type), format);
}

/// The same memory, as a tensor on the CPU.
inline at::Tensor on_host(const at::Tensor& tensor) {
  const at::TensorOptions options(tensor.dtype());
  if (tensor.is_cpu()) {
    return tensor;
  }
  return tensor.numel() == 0 ? at::empty(tensor.sizes(), options)
                             : at::from_blob(const_cast<void*>(tensor.const_data_ptr()),
                                             tensor.sizes(), tensor.strides(), options);
}

inline at::Tensor& copy(at::Tensor& to, const at::Tensor& from, bool /*non_blocking*/) {
  if (to.device() != from.device()) {
    note_wait(to.is_cpu() ? "a copy to the host" : "a copy from the host");
  }
  on_host(to).copy_(on_host(from));
  return to;
}

/// Maps a tensor, or those in a list.
template <typename Map>
c10::IValue mapped(const c10::IValue& value, const Map& map) {
  if (value.isList()) {
    c10::List<c10::IValue> list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) {
      list.set(i, mapped(list.get(i), map));
    }
    return list;
  }
  return value.isTensor() && value.toTensor().defined() ? map(value.toTensor()) : value;
}

inline void run_on_host(const c10::OperatorHandle& op, c10::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  if (op.hasTag(at::Tag::data_dependent_output) || op.hasTag(at::Tag::dynamic_output_shape)) {
    note_wait(schema.name());
  }
  // Pairs of an argument and what stands for it on the host.
  std::vector<std::pair<at::Tensor, at::Tensor>> twins;
  for (auto value = stack->end() - std::ssize(schema.arguments()); value != stack->end(); ++value) {
    *value = value->isDevice() ? at::Device(at::kCPU) : mapped(*value, [&](const at::Tensor& x) {
      TORCH_CHECK(!x.is_cpu() || x.dim() == 0, schema.name(), " mixes devices");
      return twins.emplace_back(x, on_host(x)).second;
    });
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  for (auto value = stack->end() - std::ssize(schema.returns()); value != stack->end(); ++value) {
    *value = mapped(*value, [&](const at::Tensor& result) {
      const auto twin = std::ranges::find_if(
          twins, [&](const auto& each) { return each.second.is_same(result); });
      const at::Tensor own = twin != twins.end() ? twin->first
                                                 : empty_strided(result.sizes(), result.strides(),
                                                                 result.scalar_type());
      if (own.sizes() != result.sizes()) {
        at::native::resize_(own, result.sizes());
      }
      if (own.const_data_ptr() != result.const_data_ptr()) {
        on_host(own).copy_(result);
      }
      return own;
    });
  }
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  static Hooks hooks;
  static c10::impl::FakeGuardImpl<at::kPrivateUse1> guard;
  static const c10::impl::DeviceGuardImplRegistrar registrar(at::kPrivateUse1, &guard);
  c10::register_privateuse1_backend("simulated");
  at::RegisterPrivateUse1HooksInterface(&hooks);
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("_has_compatible_shallow_copy_type",
               [](const at::Tensor& /*self*/, const at::Tensor& /*from*/) { return true; });
  library.impl("empty.memory_format", &empty);
  library.impl("empty_strided", &empty_strided);
  library.impl("copy_", &copy);
  library.impl("resize_", &at::native::resize_);
  library.impl("as_strided", &at::native::as_strided_tensorimpl);
  library.impl("view", &at::native::view);
  library.impl("_reshape_alias", &at::native::_reshape_alias);
  for (const char* name :
       {"convolution", "convolution_backward", "native_layer_norm", "mse_loss"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
  }
}

}  // namespace simulation

/// What has made the host wait since the last call.
inline std::vector<std::string> take_waits() {
  const std::scoped_lock lock(simulation::mutex);
  return std::exchange(simulation::waits, {});
}

}  // namespace netfold::test
