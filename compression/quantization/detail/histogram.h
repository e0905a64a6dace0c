#pragma once

#include <netfold/compression/quantization/quantizer.h>

#include <span>

namespace netfold::detail {

class Wire;

/// Counts values by their sign, exponent and first few mantissa bits. Such bins need no range in
/// advance, so the counts do not depend on the order of the values, and histograms merge exactly.
class Histogram {
 public:
  /// Each of the `octaves` powers of two below the largest magnitude has 2^`precision` bins.
  /// Smaller values count as zero.
  explicit Histogram(int precision = 0, int octaves = 1);

  /// Must come before the values between `min` and `max` are added.
  void cover(float min, float max);
  void add(std::span<const float> values, uint64_t weight);
  void merge(const Histogram& other);
  void transfer(Wire& wire);

  /// The value that this share of all values lies below, interpolated within its bin.
  double quantile(double share) const;

 private:
  friend class RoundingError;

  struct Bin {
    double from;
    double to;
    double count;
  };
  /// Those that are not empty, in rising order.
  std::vector<Bin> bins() const;
  int32_t key_of(float value) const;

  int shift_;
  /// The key of the first pair of bins.
  int32_t base_ = 0;
  /// The positive and the negative bin of each magnitude.
  std::vector<uint64_t> counts_;
  float min_ = INFINITY;
  float max_ = -INFINITY;
};

/// Estimates what rounding and clipping do to the values of a histogram.
class RoundingError {
 public:
  explicit RoundingError(const Histogram& histogram);

  /// The mean squared error, with that of clipping counted `clipping_weight` times.
  double of(const Levels& levels, double clipping_weight = 1) const;
  /// The range within the extremes for which it is least. See Levels for `negative`.
  std::pair<double, double> best_range(const QuantizerSpec& spec, bool negative,
                                       double clipping_weight) const;

 private:
  struct Sums {
    double count = 0;
    double values = 0;
    double squares = 0;
  };
  /// Over the values from `from` up to `to`.
  Sums between(double from, double to) const;

  std::vector<double> values_;
  /// Over the values before each.
  std::vector<Sums> sums_;
  double min_;
  double max_;
};

}  // namespace netfold::detail
