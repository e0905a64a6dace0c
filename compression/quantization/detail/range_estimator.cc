#include <netfold/compression/distributed/detail/wire.h>
#include <netfold/compression/quantization/detail/range_estimator.h>
#include <netfold/graph/error.h>

#include <cmath>
#include <numeric>

namespace netfold::detail {
namespace {

at::Tensor rows_of(const at::Tensor& tensor, std::optional<int64_t> axis) {
  return axis ? tensor.movedim(*axis, 0).reshape({tensor.size(*axis), -1})
              : tensor.reshape({1, -1});
}

at::Tensor host_floats(const at::Tensor& tensor) {
  return tensor.to(at::kCPU, at::kFloat).contiguous();
}

std::span<const float> values_of(const at::Tensor& floats) {
  return {floats.const_data_ptr<float>(), static_cast<size_t>(floats.numel())};
}

/// Adds about `wanted` values that stand for the whole tensor. Returns false if that was all.
bool add_sample(Histogram& histogram, const at::Tensor& tensor, int64_t wanted) {
  constexpr int64_t kRun = 16;  // One cache line.
  const int64_t size = tensor.numel();
  int64_t stride = size / wanted;
  if (stride < 2) {
    histogram.add(values_of(host_floats(tensor)), 1);
    return false;
  }
  // A stride that divides no dimension reaches every channel and position.
  while (std::gcd(stride, size) != 1) {
    ++stride;
  }
  const at::Tensor dense = tensor.is_non_overlapping_and_dense() ? tensor : tensor.contiguous();
  const at::Tensor runs = dense.as_strided({size / (kRun * stride), kRun}, {kRun * stride, 1});
  histogram.add(values_of(host_floats(runs)), stride);
  return true;
}

}  // namespace

bool RangeEstimator::keeps_histograms() const {
  const RangeMethod method = options_.method;
  // Nothing is clipped within the extremes, where the noise follows from the step.
  const bool needed_for_noise = !options_.per_channel || method != RangeMethod::kMinMax;
  return method == RangeMethod::kPercentile || method == RangeMethod::kMse ||
         (options_.knows_noise && needed_for_noise);
}

/// Returns the summary of the whole tensor.
Summary RangeEstimator::summarize_halves(const at::Tensor& tensor, const Batch& batch) {
  const bool splits = batch.samples > 1 && tensor.dim() > 1 && tensor.size(0) > 1;
  Summary whole;
  int64_t half = batch.first_sample;
  for (const at::Tensor& part : splits ? tensor.chunk(2) : std::vector{tensor}) {
    const Summary summary = summarize(part, options_.axis);
    fold_into(halves_.at(half++ % 2), summary);
    fold_into(whole, summary);
  }
  return whole;
}

bool RangeEstimator::observe(const at::Tensor& tensor, const Batch& batch) {
  const int64_t samples = batch.samples;
  if (tensor.numel() == 0) {
    return true;
  }
  std::optional<int64_t> axis = options_.axis;
  if (!options_.per_channel && axis && (*axis < -tensor.dim() || *axis >= tensor.dim())) {
    axis.reset();
  }
  const Summary summary =
      options_.keeps_halves ? summarize_halves(tensor, batch) : summarize(tensor, axis);
  if (!summary.finite) {
    return false;
  }
  add_summary(summary);
  if (keeps_histograms()) {
    count_values(tensor, summary, samples);
  }
  if (!options_.per_channel) {
    const bool batched = samples > 1 && tensor.dim() > 1 && tensor.size(0) == samples;
    axis = batched ? std::optional(0) : std::nullopt;
  }
  if (options_.method == RangeMethod::kMeanMinMax) {
    fold_into(forward_, options_.per_channel ? summary : summarize(tensor, axis));
  } else if (options_.method == RangeMethod::kMeanPercentile) {
    add_percentiles(rows_of(tensor, axis));
  }
  return true;
}

void RangeEstimator::add_summary(const Summary& summary) {
  if (options_.per_channel && !empty() && summary.min.size() != summary_.min.size()) {
    throw Error("compress",
                c10::str("a tensor with a range for each channel has ", summary.min.size(),
                         " channels in one call and ", summary_.min.size(),
                         " in another. Set per_channel to false for it."));
  }
  fold_into(summary_, summary);
}

void RangeEstimator::count_values(const at::Tensor& tensor, const Summary& summary,
                                  int64_t samples) {
  if (options_.per_channel) {
    histograms_.resize(summary.min.size(), Histogram(4, 12));
    const at::Tensor rows = host_floats(rows_of(tensor, options_.axis));
    for (size_t row = 0; row < histograms_.size(); ++row) {
      histograms_[row].cover(summary.min[row], summary.max[row]);
      histograms_[row].add(values_of(rows).subspan(row * summary.count, summary.count), 1);
    }
    return;
  }
  Histogram& histogram = histograms_.empty() ? histograms_.emplace_back(6, 20) : histograms_[0];
  histogram.cover(std::ranges::min(summary.min), std::ranges::max(summary.max));
  constexpr int64_t kValuesOfASample = 4096;

  // A sample would miss the outliers, so each channel's extremes go in beside it.
  if (add_sample(histogram, tensor,
                 options_.samples_values ? samples * kValuesOfASample : tensor.numel())) {
    histogram.add(summary.min, 1);
    histogram.add(summary.max, 1);
  }
}

void RangeEstimator::add_percentiles(const at::Tensor& rows) {
  const auto at_percentile = [&](double percentile) {
    const auto rank = std::llround(percentile / 100 * static_cast<double>(rows.size(1) - 1));
    return host_floats(std::get<0>(rows.kthvalue(rank + 1, 1)));
  };
  add_ends(values_of(at_percentile(options_.min_percentile)),
           values_of(at_percentile(options_.max_percentile)));
}

void RangeEstimator::add_ends(std::span<const float> min, std::span<const float> max) {
  const size_t channels = options_.per_channel ? min.size() : 1;
  ends_.min.resize(channels);
  ends_.max.resize(channels);
  for (size_t row = 0; row < min.size(); ++row) {
    ends_.min[row % channels] += min[row];
    ends_.max[row % channels] += max[row];
  }
  ends_.count += options_.per_channel ? 1 : static_cast<double>(min.size());
}

void RangeEstimator::end_forward() {
  if (!forward_.min.empty()) {
    add_ends(forward_.min, forward_.max);
    forward_ = {};
  }
}

void RangeEstimator::merge(const RangeEstimator& other) {
  if (empty() || other.empty()) {
    *this = empty() ? other : *this;
    return;
  }
  add_summary(other.summary_);
  fold_into(halves_[0], other.halves_[0]);
  fold_into(halves_[1], other.halves_[1]);
  std::ranges::transform(ends_.min, other.ends_.min, ends_.min.begin(), std::plus());
  std::ranges::transform(ends_.max, other.ends_.max, ends_.max.begin(), std::plus());
  ends_.count += other.ends_.count;
  for (size_t channel = 0; channel < histograms_.size(); ++channel) {
    histograms_[channel].merge(other.histograms_[channel]);
  }
}

void RangeEstimator::transfer(Wire& wire) {
  for (Summary* each : {&summary_, &halves_.front(), &halves_.back()}) {
    wire(each->min, each->max, each->sum, each->sum_of_squares, each->count, each->finite);
  }
  wire(ends_.min, ends_.max, ends_.count, histograms_);
}

Range RangeEstimator::range(const QuantizerSpec& spec) const {
  const Summary summary = options_.per_channel ? summary_ : collapsed(summary_);
  Range range{summary.min, summary.max};
  const bool negative = range.has_negative();
  const auto estimate = [&](size_t channel) -> std::pair<double, double> {
    const double min = summary.min[channel];
    const double max = summary.max[channel];
    const double mean = summary.mean(channel);
    const double spread = 3 * std::sqrt(summary.variance(channel));
    switch (options_.method) {
      case RangeMethod::kMinMax:
        break;
      case RangeMethod::kMeanMinMax:
      case RangeMethod::kMeanPercentile:
        return {ends_.min[channel] / ends_.count, ends_.max[channel] / ends_.count};
      case RangeMethod::kThreeSigma:
        return {std::max(min, mean - spread), std::min(max, mean + spread)};
      case RangeMethod::kPercentile:
        return {histograms_[channel].quantile(options_.min_percentile / 100),
                histograms_[channel].quantile(options_.max_percentile / 100)};
      case RangeMethod::kMse:
        return RoundingError(histograms_[channel])
            .best_range(spec, negative, options_.clipping_weight);
    }
    return {min, max};
  };
  for (size_t channel = 0; channel < range.min.size(); ++channel) {
    std::tie(range.min[channel], range.max[channel]) = estimate(channel);
  }
  return range;
}

double RangeEstimator::noise(size_t channel, const Levels& levels) const {
  return histograms_.empty()
             ? std::min(levels.step * levels.step / 12, summary_.mean_square(channel))
             : RoundingError(histograms_[channel]).of(levels);
}

}  // namespace netfold::detail
