#include <netfold/runtime/operators/detail/builtin.h>
#include <netfold/runtime/operators/detail/formulas.h>

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>

namespace netfold::detail {
namespace {

/// A weighted sum of `taps` values.
constexpr int64_t blend_flops(int64_t taps) { return 2 * taps - 1; }

/// One operation for each element of each window. A single kernel size serves all `rank` axes.
Formula window_work(int64_t rank) {
  return [rank](const OperatorCall& call) {
    const auto kernel = call.argument("kernel_size").toListRef();
    int64_t window = 1;
    for (int64_t axis = 0; axis < rank; ++axis) {
      window *= integer(kernel[kernel.size() == 1 ? 0 : axis]).value_or(1);
    }
    return per_output(window)(call);
  };
}

/// Along an axis, neighbouring windows share an element wherever their border is fractional, so
/// they cover in + out - gcd(in, out) elements in all.
Work adaptive_work(const OperatorCall& call) {
  const at::Tensor& input = call.arguments[0].toTensor();
  const at::Tensor& output = call.results[0].toTensor();
  int64_t reads = output.numel() > 0 ? 1 : 0;
  for (int64_t axis = 0; axis < input.dim(); ++axis) {
    reads *= input.size(axis) + output.size(axis) - std::gcd(input.size(axis), output.size(axis));
  }
  return {.pointwise_flops = reads};
}

/// An antialiasing filter widens as the image shrinks, so it scales with the larger side.
Formula antialiased_work(int64_t taps) { return per_element(blend_flops(taps)); }

Work grid_sample_work(const OperatorCall& call) {
  constexpr int64_t kNearest = 1;
  constexpr int64_t kBicubic = 2;
  const int64_t mode = call.argument("interpolation_mode").toInt();
  const int64_t linear_taps = int64_t{1} << (call.arguments[0].toTensor().dim() - 2);
  const int64_t taps = mode == kNearest ? 1 : (mode == kBicubic ? 16 : linear_taps);
  return per_output(blend_flops(taps))(call);
}

Work affine_grid_work(const OperatorCall& call) {
  return {.macs = elements(call.results[0]) * call.argument("theta").toTensor().size(-1)};
}

/// An adaptive sampling ratio depends on the boxes, and counts as the usual 2.
Work roi_align_work(const OperatorCall& call) {
  const int64_t given = integer(call.argument("sampling_ratio")).value_or(0);
  const int64_t ratio = given > 0 ? given : 2;
  return per_output(ratio * ratio * (blend_flops(4) + 1))(call);
}

/// Bins depend on the boxes, and count as 2 by 2.
Work roi_pool_work(const OperatorCall& call) { return per_output(4)(call); }

/// A sort, then at most one overlap test of 12 operations for each pair of boxes.
Work suppression_work(const OperatorCall& call) {
  const int64_t boxes = call.arguments[0].toTensor().size(0);
  return {.pointwise_flops = boxes * ceil_log2(boxes) + 12 * (boxes * (boxes - 1) / 2)};
}

OperatorInfo average_pool(Formula work) {
  return {
      .metatype = Metatype::kAveragePool, .operands = {{"self", nullptr}}, .work = std::move(work)};
}

}  // namespace

void declare_spatial(OperatorEntries& entries) {
  for (int64_t rank = 1; rank <= 3; ++rank) {
    const std::string suffix = std::to_string(rank) + "d";
    declare(entries, "avg_pool" + suffix, average_pool(window_work(rank)));
    declare(entries, "max_pool" + suffix, Metatype::kMaxPool, window_work(rank));
    declare(entries, "max_pool" + suffix + "_with_indices", Metatype::kMaxPool, window_work(rank));
  }
  declare(entries, "fractional_max_pool2d", Metatype::kMaxPool, window_work(2));
  declare(entries, "fractional_max_pool3d", Metatype::kMaxPool, window_work(3));
  declare(entries,
          "adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d "
          "_adaptive_avg_pool3d",
          average_pool(adaptive_work));
  declare(entries, "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
          Metatype::kMaxPool, adaptive_work);

  declare(entries,
          "upsample_nearest1d upsample_nearest2d upsample_nearest3d _upsample_nearest_exact1d "
          "_upsample_nearest_exact2d _upsample_nearest_exact3d",
          Metatype::kResize, no_work);
  declare(entries, "upsample_linear1d", Metatype::kResize, per_output(blend_flops(2)));
  declare(entries, "upsample_bilinear2d", Metatype::kResize, per_output(blend_flops(4)));
  declare(entries, "upsample_trilinear3d", Metatype::kResize, per_output(blend_flops(8)));
  declare(entries, "upsample_bicubic2d", Metatype::kResize, per_output(blend_flops(16)));
  declare(entries, "_upsample_bilinear2d_aa", Metatype::kResize, antialiased_work(4));
  declare(entries, "_upsample_bicubic2d_aa", Metatype::kResize, antialiased_work(16));
  declare(entries, "grid_sampler grid_sampler_2d grid_sampler_3d", Metatype::kResize,
          grid_sample_work);
  declare(entries, "affine_grid_generator", Metatype::kUnknown, affine_grid_work);

  declare(entries, "torchvision::roi_align torchvision::ps_roi_align", Metatype::kPool,
          roi_align_work);
  declare(entries, "torchvision::roi_pool torchvision::ps_roi_pool", Metatype::kPool,
          roi_pool_work);
  declare(entries, "torchvision::nms", Metatype::kReduction, suppression_work);
}

}  // namespace netfold::detail
