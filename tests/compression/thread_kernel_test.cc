// The kernels for GPUs against the composite reference: on CUDA where there is a device, and
// everywhere with a loop on the CPU in place of the threads.
#include <gmock/gmock.h>
#include <netfold/compression/quantization/kernels/cuda_kernels.h>
#include <netfold/compression/quantization/kernels/detail/thread_kernel.h>
#include <netfold/compression/quantization/kernels/fake_quantize.h>
#include <netfold/graph/error.h>

#include "compression/kernel_cases.h"

namespace netfold {
namespace {

int launches = 0;

void launch_in_a_loop(const detail::ThreadJob& job, c10::Device /*device*/) {
  ++launches;
  detail::one_thread::with_pack(job, [&]<class T, int kSize>(detail::one_thread::Pack<T, kSize>) {
    for (int64_t thread = job.count() - 1; thread >= 0; --thread) {
      detail::one_thread::run<T, kSize>(job, thread);
    }
  });
}

/// The output, and the gradients of the inputs that are defined.
std::vector<at::Tensor> outcome(decltype(&fake_quantize) quantize, std::vector<at::Tensor> inputs,
                                const Grid& grid, const at::Tensor& grad) {
  std::vector<at::Tensor> leaves;
  for (at::Tensor& input : inputs) {
    if (input.defined()) {
      leaves.push_back(input = input.detach().requires_grad_());
    }
  }
  const at::Tensor output = quantize(inputs[0], inputs[1], inputs[2], grid);
  EXPECT_EQ(output.grad_fn()->name() == "FakeQuantizeBackward", quantize == &fake_quantize);
  std::vector<at::Tensor> results = torch::autograd::grad({output}, leaves, {grad});
  results.insert(results.begin(), output);
  return results;
}

void expect_like_reference(const at::Tensor& x, const Grid& grid, bool has_zero_point) {
  const int64_t channels = grid.axis ? x.size(*grid.axis) : 1;
  const at::Tensor step = (torch::rand({channels}) * 0.5 + 0.1) * torch::randn({channels}).sign();
  const std::vector inputs{
      x, (step / grid.unit).to(x.device()),
      has_zero_point ? (torch::rand({channels}) * 15).to(x.device()) : at::Tensor()};
  const at::Tensor grad = torch::randn(x.sizes()).to(x.options());
  const auto actual = outcome(&fake_quantize, inputs, grid, grad);
  const auto expected = outcome(&fake_quantize_reference, inputs, grid, grad);
  EXPECT_TRUE(actual[0].equal(expected[0]));
  EXPECT_TRUE(actual[1].equal(expected[1]));
  // The two sum float32 terms in different orders.
  EXPECT_TRUE(torch::allclose(actual[2] * grid.unit, expected[2] * grid.unit, 1e-5, 1e-5));
  EXPECT_TRUE(!has_zero_point || torch::allclose(actual[3], expected[3], 1e-5, 1e-5));
}

class ThreadKernels : public testing::TestWithParam<at::DeviceType> {
 protected:
  void SetUp() override {
    launches = 0;
    if (GetParam() == at::kCPU) {
      detail::set_launcher(at::kCPU, &launch_in_a_loop);
    } else if (!has_fused_cuda_kernels() || !torch::cuda::is_available()) {
      GTEST_SKIP() << "needs a GPU, and a build with the CUDA kernels";
    }
  }
  void TearDown() override {
    detail::set_launcher(at::kCPU, nullptr);
    EXPECT_EQ(launches > 0, GetParam() == at::kCPU);
  }

  at::Tensor on_device(const at::Tensor& tensor) const { return tensor.to(GetParam()); }
};

INSTANTIATE_TEST_SUITE_P(, ThreadKernels, testing::Values(at::kCPU, at::kCUDA),
                         [](const auto& info) { return c10::DeviceTypeName(info.param); });

TEST_P(ThreadKernels, MatchTheReferenceInEveryLayout) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16, at::kHalf}) {
    for (const at::Tensor& x : test::kernel_layouts(type)) {
      for (int64_t axis = -1; axis < x.dim(); ++axis) {
        SCOPED_TRACE(
            c10::str(type, " sizes ", x.sizes(), " strides ", x.strides(), " axis ", axis));
        const auto along = axis < 0 ? std::nullopt : std::optional(axis);
        expect_like_reference(on_device(x), {0, 15, along}, true);
        expect_like_reference(on_device(x), {-8, 7, along, 1.0F / 128}, false);
      }
    }
  }
}

TEST_P(ThreadKernels, SmoothTheOtherAxisOfAMatrix) {
  torch::manual_seed(0);
  for (const at::Tensor& x : {torch::randn({37, 300}), torch::randn({300, 37}).t()}) {
    expect_like_reference(on_device(x), {0, 15, 0, 1, on_device(torch::rand({300}) + 0.5)}, true);
    expect_like_reference(on_device(x), {0, 15, 1, 1, on_device(torch::rand({37, 1}) + 0.5)}, true);
  }
}

TEST_P(ThreadKernels, SmoothRowsUnderOneScale) {
  torch::manual_seed(0);
  for (const int64_t width : {2, 37, 768}) {
    const at::Tensor factors = on_device(torch::rand({width}) + 0.5);
    expect_like_reference(on_device(torch::randn({3, 5, width})), {0, 15, {}, 1, factors}, true);
  }
}

TEST_P(ThreadKernels, TakeWholePacksOnlyAtAlignedAddresses) {
  torch::manual_seed(0);
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    const at::Tensor values = on_device(torch::randn({6 * 64 + 1}).to(type));
    for (const int64_t start : {0, 1}) {
      const at::Tensor x = values.narrow(0, start, values.numel() - 1).view({6, 64});
      expect_like_reference(x, {0, 15}, true);
      expect_like_reference(x, {0, 15, 0, 1, on_device(torch::rand({64}) + 0.5)}, true);
    }
  }
}

TEST_P(ThreadKernels, RoundHalvesToEvenAndKeepNaN) {
  const at::Tensor x = torch::tensor({0.25F, 0.75F, 1.25F, -0.75F, INFINITY, -INFINITY, NAN});
  EXPECT_TRUE(fake_quantize(on_device(x), on_device(torch::tensor({0.5F})), {}, {-4, 3})
                  .cpu()
                  .allclose(torch::tensor({0.F, 1.F, 1.F, -1.F, 1.5F, -2.F, NAN}), 0, 0, true));
}

TEST(CudaKernels, AreOnWhereBuiltAndRefusedWhereMissing) {
  EXPECT_EQ(detail::launcher_for(at::kCUDA) != nullptr, has_fused_cuda_kernels());
  use_fused_cuda_kernels(false);
  EXPECT_EQ(detail::launcher_for(at::kCUDA), nullptr);
  if (has_fused_cuda_kernels()) {
    use_fused_cuda_kernels(true);
    EXPECT_NE(detail::launcher_for(at::kCUDA), nullptr);
  } else {
    EXPECT_THAT([] { use_fused_cuda_kernels(true); },
                testing::ThrowsMessage<Error>(testing::HasSubstr("nvcc")));
  }
}

}  // namespace
}  // namespace netfold
