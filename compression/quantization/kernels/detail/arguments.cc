#include <ATen/TracerMode.h>
#include <absl/strings/str_cat.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <netfold/compression/quantization/kernels/detail/arguments.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/tap.h>

#include <algorithm>
#include <cmath>

namespace netfold::detail {
namespace {

constexpr const char* kFunction = "fake_quantize";

void check_length(const char* name, const at::Tensor& parameter, int64_t channels) {
  if (parameter.numel() == 1 || parameter.numel() == channels) return;
  throw Error(
      kFunction,
      absl::StrCat(name, " has ", parameter.numel(), " elements, but needs 1",
                   channels == 1 ? "" : absl::StrCat(" or one per channel, ", channels), "."));
}

void check_smoothing(const at::Tensor& x, const at::Tensor& smoothing) {
  const int64_t size = x.size(checked_axis(kFunction, x, -smoothing.dim()));
  if (smoothing.dim() == 0 || smoothing.size(0) != size || smoothing.numel() != size) {
    throw Error(kFunction, c10::str("smoothing factors of the shape ", smoothing.sizes(),
                                    " do not fit a tensor of the shape ", x.sizes(), "."));
  }
}

}  // namespace

int64_t checked_axis(const char* function, const at::Tensor& x, int64_t axis) {
  const int64_t rank = x.dim();
  if (axis < -rank || axis >= rank) {
    throw Error(function, absl::StrCat("axis ", axis, " is out of range for a tensor of ", rank,
                                       " dimensions."));
  }
  return axis < 0 ? axis + rank : axis;
}

std::optional<int64_t> check_quantizer(const at::Tensor& x, const at::Tensor& scale,
                                       const at::Tensor& zero_point, const Grid& grid) {
  if (!x.defined() || !scale.defined()) {
    throw Error(kFunction, "the input and the scale must be defined.");
  }
  if (!x.is_floating_point()) {
    throw Error(kFunction, absl::StrCat("the input is ", c10::toString(x.scalar_type()),
                                        ", but must have a floating-point type."));
  }
  if (grid.low >= grid.high) {
    throw Error(kFunction, absl::StrCat("the grid's low end, ", grid.low,
                                        ", must be below its high end, ", grid.high, "."));
  }
  std::optional<int64_t> axis;
  if (grid.axis) axis = checked_axis(kFunction, x, *grid.axis);
  const int64_t channels = axis ? x.size(*axis) : 1;
  check_length("scale", scale, channels);
  if (zero_point.defined()) check_length("zero_point", zero_point, channels);

  if (grid.smoothing.defined()) check_smoothing(x, grid.smoothing);

  const bool varies = scale.numel() != 1 || (zero_point.defined() && zero_point.numel() != 1);
  return varies ? axis : std::nullopt;
}

double gradient_factor(const at::Tensor& x, std::optional<int64_t> axis, const Grid& grid) {
  if (x.numel() == 0) return 1;
  const int64_t elements = axis ? x.numel() / x.size(*axis) : x.numel();
  return 1 / std::sqrt(static_cast<double>(elements) * std::max(grid.high, 1));
}

bool is_fusable(const at::Tensor& tensor, at::Device device) {
  using c10::DispatchKey;
  static constexpr c10::DispatchKeySet kPlain(
      {DispatchKey::CPU, DispatchKey::CUDA, DispatchKey::ADInplaceOrView, DispatchKey::AutogradCPU,
       DispatchKey::AutocastCPU, DispatchKey::AutocastCUDA});
  const at::ScalarType type = tensor.scalar_type();
  return (type == at::kFloat || type == at::kBFloat16 || type == at::kHalf) &&
         (tensor.key_set() | kPlain) == kPlain && tensor.device() == device;
}

bool operators_are_watched() {
  return c10::impl::dispatch_mode_enabled() || at::tracer::impl::is_dispatch_enabled() ||
         current_tap() != nullptr;
}

}  // namespace netfold::detail
