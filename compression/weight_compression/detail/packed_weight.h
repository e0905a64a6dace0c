#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/weight_compression/detail/packed_kernel.h>
#include <netfold/runtime/hooks/detail/weight_cache.h>
#include <netfold/runtime/hooks/packed_hook.h>

namespace netfold::detail {

/// Runs `linear`, `addmm`, `mm`, `matmul` and `embedding` on a packed matrix. One hook serves all
/// the readers of a tied weight.
class PackedWeight : public PackedHook, public Savable {
 public:
  static constexpr const char* kType = "packed_weight";

  explicit PackedWeight(PackedMatrix matrix);
  static std::shared_ptr<Hook> restore(const Restored& saved);

  const PackedMatrix& matrix() const { return matrix_; }

  at::Tensor rewrite(const c10::FunctionSchema& schema, std::span<c10::IValue> arguments) override;
  at::Tensor unpacked(const Node& node) const override { return unpacked_for(node.op); }
  HookEffect effect() const override { return {.bits = matrix_.bits}; }
  std::shared_ptr<Hook> copy() const override;
  Saved saved() const override;

  // The buffers keep their dtypes.
  void to(at::Device device, at::ScalarType /*dtype*/, bool non_blocking) override {
    Hook::to(device, non_blocking);
  }
  void to(at::ScalarType /*dtype*/, bool /*non_blocking*/) override {}
  void to(at::Device device, bool non_blocking) override { Hook::to(device, non_blocking); }

 private:
  at::Tensor unpacked_for(std::string_view op) const;
  at::Tensor look_up(const at::Tensor& indices) const;
  at::Tensor product(const at::Tensor& x);
  /// `x` times the transpose of PackedMatrix::dequantized.
  at::Tensor multiply(const at::Tensor& x);
  /// Made when it is first needed, and again after the buffers have been written.
  std::shared_ptr<const PackedKernel> kernel();

  PackedMatrix matrix_;
  std::mutex mutex_;
  std::shared_ptr<const PackedKernel> kernel_;
  std::vector<Stamp> stamps_;
};

}  // namespace netfold::detail
