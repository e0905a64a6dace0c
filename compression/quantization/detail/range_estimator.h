#pragma once

#include <netfold/compression/quantization/kernels/summarize.h>
#include <netfold/compression/quantization/quantizer.h>

namespace netfold::detail {

enum class RangeMethod : uint8_t {
  kMinMax,
  kMeanMinMax,  ///< The mean over samples of each sample's extremes.
  kThreeSigma,  ///< Three standard deviations around the mean, within the extremes.
};

/// Picks the range that a quantizer covers from the values it has seen.
struct RangeOptions {
  RangeMethod method = RangeMethod::kMinMax;
};

/// Streams the tensors at one quantizer into a range, in memory that does not grow with their
/// number.
class RangeEstimator {
 public:
  RangeEstimator(RangeOptions options, std::optional<int64_t> axis)
      : options_(options), axis_(axis) {}

  /// One tensor of a forward on `samples` samples; a loop gives several. Returns false, and takes
  /// nothing from it, if it holds NaN or infinity.
  bool observe(const at::Tensor& tensor, int64_t samples);
  /// Ends a forward, keeping or dropping what it showed.
  void accept();
  void discard() { pending_ = {}; }
  void merge(const RangeEstimator& other);

  bool empty() const { return observations_ == 0; }
  Range range() const;

 private:
  struct Channel {
    float min = INFINITY;
    float max = -INFINITY;
    double sum_of_minima = 0;
    double sum_of_maxima = 0;
    double sum = 0;
    double sum_of_squares = 0;
    double count = 0;
  };

  RangeOptions options_;
  std::optional<int64_t> axis_;
  /// The forward in progress: by channel or, for a range per tensor, by sample.
  Summary pending_;
  std::vector<Channel> channels_;
  /// How many extremes each channel has summed.
  int64_t observations_ = 0;
};

}  // namespace netfold::detail
