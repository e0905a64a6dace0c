#pragma once

#include <netfold/compression/quantization/detail/histogram.h>
#include <netfold/compression/quantization/kernels/summarize.h>

namespace netfold::detail {

enum class RangeMethod : uint8_t {
  kMinMax,
  kMeanMinMax,      ///< The mean over samples of each sample's extremes.
  kThreeSigma,      ///< Three standard deviations around the mean, within the extremes.
  kPercentile,      ///< Of all values, from a histogram.
  kMeanPercentile,  ///< The mean over samples of each sample's exact percentiles.
  kMse,             ///< The least squared error of rounding and clipping.
};

/// Picks the range that a quantizer covers from the values it has seen.
struct RangeOptions {
  RangeMethod method = RangeMethod::kMinMax;
  double min_percentile = 0.1;
  double max_percentile = 99.9;
  /// For kMse: how many times an error of clipping counts.
  double clipping_weight = 1;
  /// A histogram counts only some thousand values of each sample, beside its channels' extremes.
  bool samples_values = false;
  /// The dimension along which statistics are kept apart; negative counts from the end.
  std::optional<int64_t> axis = std::nullopt;
  /// Each channel of that axis gets a range of its own.
  bool per_channel = false;
  /// Keeps what `noise` needs.
  bool knows_noise = false;
  /// Keeps `halves`.
  bool keeps_halves = false;

  bool operator==(const RangeOptions&) const = default;
};

/// The calibration forward in progress.
struct Batch {
  int64_t first_sample = 0;
  int64_t samples = 1;
};

/// Streams the tensors at one quantizer into a range, in memory that does not grow with their
/// number.
class RangeEstimator {
 public:
  explicit RangeEstimator(const RangeOptions& options) : options_(options) {}

  /// One tensor of a forward; a loop gives several. Returns false if it holds NaN or infinity.
  bool observe(const at::Tensor& tensor, const Batch& batch = {});
  void end_forward();
  /// The other has the same options, and has ended its forward.
  void merge(const RangeEstimator& other);
  /// What `merge` reads. The options are not carried.
  void transfer(Wire& wire);

  bool empty() const { return summary_.count == 0; }
  const RangeOptions& options() const { return options_; }
  /// By channel of the axis; for the whole tensor if its number of channels has changed.
  const Summary& summary() const { return summary_; }
  /// The same for two halves of the samples, so that one can test what was fitted to the other.
  const std::array<Summary, 2>& halves() const { return halves_; }

  Range range(const QuantizerSpec& spec) const;
  /// The estimated mean squared error of one entry of `range`, if it is rounded to `levels`.
  double noise(size_t channel, const Levels& levels) const;

 private:
  /// Sums of the two ends of several ranges, for each entry of `range`.
  struct Ends {
    std::vector<double> min;
    std::vector<double> max;
    double count = 0;
  };

  bool keeps_histograms() const;
  Summary summarize_halves(const at::Tensor& tensor, const Batch& batch);
  void count_values(const at::Tensor& tensor, const Summary& summary, int64_t samples);
  void add_percentiles(const at::Tensor& rows);
  void add_ends(std::span<const float> min, std::span<const float> max);
  void add_summary(const Summary& summary);

  RangeOptions options_;
  Summary summary_;
  std::array<Summary, 2> halves_;
  /// For kMeanMinMax, the forward in progress: by channel or, for a range per tensor, by sample.
  Summary forward_;
  Ends ends_;
  /// Empty, or one for each entry of `range`.
  std::vector<Histogram> histograms_;
};

}  // namespace netfold::detail
