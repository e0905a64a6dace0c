#pragma once

#include <netfold/compression/quantization/kernels/detail/instruction_sets.h>
// Must follow instruction_sets.h.
#include <gtest/gtest.h>
#include <hwy/targets.h>
#include <torch/torch.h>

#include <optional>
#include <vector>

namespace netfold::test {

/// Random tensors whose layouts reach each way of tiling, with lengths that no vector divides.
inline std::vector<at::Tensor> kernel_layouts(at::ScalarType type) {
  torch::manual_seed(0);
  const auto random = [&](at::IntArrayRef shape) { return (torch::randn(shape) * 3).to(type); };
  return {random({}),
          random({1}),
          random({1, 64}),
          random({5, 1, 3, 3}),
          random({3, 19, 7, 5}).contiguous(at::MemoryFormat::ChannelsLast),
          random({37, 21}).t(),
          random({4, 5, 6}).permute({1, 2, 0}),
          random({9, 40}).slice(1, 1, 40, 2),
          random({1, 7}).expand({5, 7}),
          random({2, 3, 17001}),
          random({131, 301})};
}

/// Calls `check()` with the kernels held to each instruction set that this CPU has.
template <class Check>
void for_each_instruction_set(Check check) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

/// Calls `check(x, axis)` for every instruction set, fused type, layout and axis.
template <class Check>
void for_each_kernel_case(Check check) {
  for_each_instruction_set([&] {
    for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf}) {
      for (const at::Tensor& x : kernel_layouts(type)) {
        for (int64_t axis = -1; axis < x.dim(); ++axis) {
          SCOPED_TRACE(
              c10::str(type, " sizes ", x.sizes(), " strides ", x.strides(), " axis ", axis));
          check(x, axis < 0 ? std::nullopt : std::optional(axis));
        }
      }
    }
  });
}

/// The result of `compute` on `threads` threads.
template <class Compute>
auto on_threads(int threads, Compute compute) {
  const int before = at::get_num_threads();
  at::set_num_threads(threads);
  auto result = compute();
  at::set_num_threads(before);
  return result;
}

}  // namespace netfold::test
