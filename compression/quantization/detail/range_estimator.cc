#include <netfold/compression/quantization/detail/range_estimator.h>
#include <netfold/graph/error.h>

#include <cmath>

namespace netfold::detail {
namespace {

/// Adds each row of `from` to the same row of `to`, or to its only one.
void fold_into(Summary& to, const Summary& from) {
  const bool collapses = to.min.size() != from.min.size();
  for (size_t row = 0; row < from.min.size(); ++row) {
    const size_t at = collapses ? 0 : row;
    to.min[at] = std::min(to.min[at], from.min[row]);
    to.max[at] = std::max(to.max[at], from.max[row]);
    to.sum[at] += from.sum[row];
    to.sum_of_squares[at] += from.sum_of_squares[row];
  }
  to.count += from.count * (collapses ? static_cast<int64_t>(from.min.size()) : 1);
}

void require_same_channels(size_t before, size_t now) {
  if (before != 0 && before != now) {
    throw Error("compress", "a tensor with a range for each channel has " + std::to_string(now) +
                                " channels in one call and " + std::to_string(before) +
                                " in another. Set per_channel to false for it.");
  }
}

}  // namespace

bool RangeEstimator::observe(const at::Tensor& tensor, int64_t samples) {
  if (tensor.numel() == 0) {
    return true;
  }
  const bool by_sample = !axis_ && samples > 1 && tensor.dim() > 1 && tensor.size(0) == samples;
  Summary summary = summarize(tensor, by_sample ? 0 : axis_);
  if (!summary.finite) {
    return false;
  }
  if (axis_) {
    require_same_channels(std::max(channels_.size(), pending_.min.size()), summary.min.size());
  }
  if (pending_.min.empty() || summary.min.size() < pending_.min.size()) {
    std::swap(pending_, summary);
  }
  if (!summary.min.empty()) {
    fold_into(pending_, summary);
  }
  return true;
}

void RangeEstimator::accept() {
  const size_t rows = pending_.min.size();
  if (rows == 0) {
    return;
  }
  channels_.resize(axis_ ? rows : 1);
  for (size_t row = 0; row < rows; ++row) {
    Channel& channel = channels_[axis_ ? row : 0];
    channel.min = std::min(channel.min, pending_.min[row]);
    channel.max = std::max(channel.max, pending_.max[row]);
    channel.sum_of_minima += pending_.min[row];
    channel.sum_of_maxima += pending_.max[row];
    channel.sum += pending_.sum[row];
    channel.sum_of_squares += pending_.sum_of_squares[row];
    channel.count += static_cast<double>(pending_.count);
  }
  observations_ += axis_ ? 1 : static_cast<int64_t>(rows);
  discard();
}

void RangeEstimator::merge(const RangeEstimator& other) {
  if (other.empty()) {
    return;
  }
  require_same_channels(channels_.size(), other.channels_.size());
  channels_.resize(other.channels_.size());
  for (size_t i = 0; i < channels_.size(); ++i) {
    Channel& ours = channels_[i];
    const Channel& theirs = other.channels_[i];
    ours = {std::min(ours.min, theirs.min),
            std::max(ours.max, theirs.max),
            ours.sum_of_minima + theirs.sum_of_minima,
            ours.sum_of_maxima + theirs.sum_of_maxima,
            ours.sum + theirs.sum,
            ours.sum_of_squares + theirs.sum_of_squares,
            ours.count + theirs.count};
  }
  observations_ += other.observations_;
}

Range RangeEstimator::range() const {
  Range range;
  for (const Channel& channel : channels_) {
    double min = channel.min;
    double max = channel.max;
    if (options_.method == RangeMethod::kMeanMinMax) {
      min = channel.sum_of_minima / static_cast<double>(observations_);
      max = channel.sum_of_maxima / static_cast<double>(observations_);
    } else if (options_.method == RangeMethod::kThreeSigma) {
      const double mean = channel.sum / channel.count;
      const double spread =
          3 * std::sqrt(std::max(channel.sum_of_squares / channel.count - mean * mean, 0.0));
      min = std::max(min, mean - spread);
      max = std::min(max, mean + spread);
    }
    range.min.push_back(static_cast<float>(min));
    range.max.push_back(static_cast<float>(max));
  }
  return range;
}

}  // namespace netfold::detail
