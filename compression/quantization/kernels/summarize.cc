#include <ATen/ops/isfinite.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/where.h>
#include <netfold/compression/quantization/kernels/detail/arguments.h>
#include <netfold/compression/quantization/kernels/detail/simd.h>
#include <netfold/compression/quantization/kernels/summarize.h>
#include <netfold/graph/error.h>

#include <algorithm>
#include <atomic>
#include <limits>
#include <numeric>

namespace netfold {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Summary summary_of_nothing(int64_t channels) {
  return {std::vector<float>(channels, kInfinity), std::vector<float>(channels, -kInfinity),
          std::vector<double>(channels), std::vector<double>(channels)};
}

// Folds each later row of partial results into the first, and drops it.
template <class T, class Combine>
void fold_rows(std::vector<T>& partials, size_t channels, Combine combine) {
  for (size_t row = channels; row < partials.size(); row += channels) {
    for (size_t i = 0; i < channels; ++i) partials[i] = combine(partials[i], partials[row + i]);
  }
  partials.resize(channels);
  partials.shrink_to_fit();
}

Summary fused_summary(const at::Tensor& dense, std::optional<int64_t> axis) {
  const detail::Tiling tiling(dense, axis);
  Summary summary = summary_of_nothing(tiling.partials());
  std::atomic<bool> non_finite = false;
  const detail::SummarySinks sinks{summary.min.data(), summary.max.data(), summary.sum.data(),
                                   summary.sum_of_squares.data(), &non_finite};
  const void* const data = dense.const_data_ptr();
  tiling.for_each([&](const detail::Tile& tile) { detail::summarize_tile(tile, data, sinks); });

  fold_rows(summary.min, tiling.channels(), std::ranges::min);
  fold_rows(summary.max, tiling.channels(), std::ranges::max);
  fold_rows(summary.sum, tiling.channels(), std::plus());
  fold_rows(summary.sum_of_squares, tiling.channels(), std::plus());
  summary.finite = !non_finite;
  return summary;
}

Summary composite_summary(const at::Tensor& x, std::optional<int64_t> axis, int64_t channels) {
  const at::Tensor rows = (axis ? x.movedim(*axis, 0) : x)
                              .reshape({channels, -1})
                              .to(x.scalar_type() == at::kDouble ? at::kDouble : at::kFloat);
  const at::Tensor finite = at::isfinite(rows);
  const at::Tensor values = at::where(finite, rows, 0);
  const at::Tensor table = at::stack({at::where(finite, rows, kInfinity).amin(1),
                                      at::where(finite, rows, -kInfinity).amax(1), values.sum(1),
                                      values.square().sum(1)})
                               .cpu()
                               .to(at::kDouble);
  const auto row = [&](int64_t index) { return table.const_data_ptr<double>() + index * channels; };
  return {.min = std::vector<float>(row(0), row(1)),
          .max = std::vector<float>(row(1), row(2)),
          .sum = std::vector<double>(row(2), row(3)),
          .sum_of_squares = std::vector<double>(row(3), row(4)),
          .finite = finite.all().item<bool>()};
}

}  // namespace

Summary summarize(const at::Tensor& x, std::optional<int64_t> axis) {
  if (!x.defined() || x.is_meta() || x.is_complex()) {
    throw Error("summarize", "the tensor must hold real values: not undefined, meta or complex.");
  }
  if (axis) axis = detail::checked_axis("summarize", x, *axis);
  const int64_t channels = axis ? x.size(*axis) : 1;
  if (x.numel() == 0) return summary_of_nothing(channels);

  Summary summary =
      detail::is_fusable(x)
          ? fused_summary(x.is_non_overlapping_and_dense() ? x : x.detach().clone(), axis)
          : composite_summary(x.detach(), axis, channels);
  summary.count = x.numel() / channels;
  return summary;
}

Summary collapsed(const Summary& summary) {
  return {{std::ranges::min(summary.min)},
          {std::ranges::max(summary.max)},
          {std::reduce(summary.sum.begin(), summary.sum.end())},
          {std::reduce(summary.sum_of_squares.begin(), summary.sum_of_squares.end())},
          summary.count * std::ssize(summary.min),
          summary.finite};
}

void fold_into(Summary& to, const Summary& from) {
  if (from.min.empty()) {
    return;
  }
  if (to.min.empty()) {
    to = from;
    return;
  }
  if (to.min.size() != from.min.size()) {
    to = collapsed(to);
    fold_into(to, collapsed(from));
    return;
  }
  for (size_t row = 0; row < from.min.size(); ++row) {
    to.min[row] = std::min(to.min[row], from.min[row]);
    to.max[row] = std::max(to.max[row], from.max[row]);
    to.sum[row] += from.sum[row];
    to.sum_of_squares[row] += from.sum_of_squares[row];
  }
  to.count += from.count;
  to.finite = to.finite && from.finite;
}

}  // namespace netfold
