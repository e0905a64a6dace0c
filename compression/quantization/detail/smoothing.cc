#include <ATen/ops/tensor.h>
#include <netfold/compression/quantization/detail/fitting.h>
#include <netfold/compression/quantization/detail/smoothing.h>

#include <cmath>

namespace netfold::detail {
namespace {

/// A channel's factor is its largest input to this power. Those below the given quantile of all
/// channels' share one factor: a neuron that was quiet in calibration may fire as high as the rest.
struct Candidate {
  double power;
  double quantile;
};

constexpr auto kPowers = std::to_array({0.25, 0.5, 0.75, 1.0});
constexpr auto kQuantiles = std::to_array({0.0, 0.5, 0.9, 0.99});
/// Only each channel's farthest value is known, which stands for this many clipped ones.
constexpr double kClippedForEachExtreme = 4;
/// Smoothing costs a deployed model a multiplication, so it must cut the noise by this factor.
constexpr double kLeastGain = 1.25;
/// Output channels of a reader on which a candidate is tried.
constexpr int64_t kTrialChannels = 32;

Range extremes_of(const Summary& summary) { return {summary.min, summary.max}; }

/// Positive, also for a dead channel.
std::vector<float> magnitudes_of(const Range& range, double quantile = 0) {
  constexpr float kSmallestShare = 1e-4;
  std::vector<float> magnitudes;
  std::ranges::transform(range.min, range.max, std::back_inserter(magnitudes),
                         [](float min, float max) { return std::max(-min, max); });
  std::vector<float> ranked = magnitudes;
  const auto nth = ranked.begin() + std::lround(quantile * static_cast<double>(ranked.size() - 1));
  std::ranges::nth_element(ranked, nth);
  const float largest = std::ranges::max(magnitudes);
  for (float& magnitude : magnitudes) {
    magnitude = largest > 0 ? std::max({magnitude, *nth, kSmallestShare * largest}) : 1;
  }
  return magnitudes;
}

/// The largest is 1.
std::vector<float> normalized(std::vector<float> factors) {
  const float largest = std::ranges::max(factors);
  for (float& factor : factors) {
    factor /= largest;
  }
  return factors;
}

std::vector<float> factors_for(const Range& range, Candidate candidate) {
  std::vector<float> factors = magnitudes_of(range, candidate.quantile);
  for (float& factor : factors) {
    factor = std::pow(factor, static_cast<float>(candidate.power));
  }
  return normalized(std::move(factors));
}

class Search {
 public:
  Search(const RangeEstimator& seen, const QuantizerSpec& spec, std::span<const Reader> readers)
      : seen_(seen), range_(seen.range(spec)), spec_(spec), readers_(readers) {
    for (const Reader& reader : readers) {
      fold_into(weights_, summarize(reader.weight, reader.weight_axis));
    }
  }

  std::vector<float> as_in_paper(double alpha) const {
    std::vector<float> factors = magnitudes_of(range_);
    std::ranges::transform(
        factors, magnitudes_of(extremes_of(weights_)), factors.begin(),
        [&](float input, float weight) {
          return static_cast<float>(std::pow(input, alpha) / std::pow(weight, 1 - alpha));
        });
    return normalized(std::move(factors));
  }

  std::vector<float> best() const {
    std::vector<float> best(channels(), 1);
    double least =
        (rounding_noise(best) + clipping_noise({0, 0}) + weight_noise(best)) / kLeastGain;
    for (const double power : kPowers) {
      for (const double quantile : kQuantiles) {
        std::vector<float> factors = factors_for(range_, {power, quantile});
        double noise = rounding_noise(factors);
        noise += noise < least ? clipping_noise({power, quantile}) : 0;
        noise += noise < least ? weight_noise(factors) : 0;
        if (noise < least) {
          least = noise;
          best = std::move(factors);
        }
      }
    }
    return best;
  }

 private:
  size_t channels() const { return range_.min.size(); }

  // These three are expected squared errors in the readers' outputs for one input vector, with
  // the errors of different values taken as independent.

  double rounding_noise(std::span<const float> factors) const {
    const Range range = hull(range_, factors);
    const double step = Levels(spec_, range.has_negative(), range.min[0], range.max[0]).step;
    double noise = 0;
    for (size_t i = 0; i < channels(); ++i) {
      const double own_step = step * factors[i];
      noise += std::min(own_step * own_step / 12, seen_.summary().mean_square(i)) *
               weights_.sum_of_squares[i];
    }
    return noise;
  }

  /// Fits the candidate to one half of the samples, and sees what it would clip of the other.
  double clipping_noise(Candidate candidate) const {
    double noise = 0;
    for (const size_t half : {0, 1}) {
      const Range fitted = extremes_of(seen_.halves().at(half));
      const Summary& other = seen_.halves().at(1 - half);
      const std::vector<float> factors = factors_for(fitted, candidate);
      const Range range = hull(fitted, factors);
      for (size_t i = 0; i < channels(); ++i) {
        const double above = std::max(other.max[i] - range.max[0] * factors[i], 0.0F);
        const double below = std::max(range.min[0] * factors[i] - other.min[i], 0.0F);
        noise += (above * above + below * below) * weights_.sum_of_squares[i];
      }
    }
    return kClippedForEachExtreme * noise / static_cast<double>(seen_.summary().count);
  }

  double weight_noise(std::span<const float> factors) const {
    double noise = 0;
    for (const Reader& reader : readers_) {
      const int64_t axis = 1 - reader.weight_axis;
      const int64_t outputs = reader.weight.size(axis);
      const at::Tensor trial =
          reader.weight.slice(axis, 0, outputs, std::max<int64_t>(outputs / kTrialChannels, 1))
              .clone();
      const RangeOptions options{.axis = reader.spec.axis,
                                 .per_channel = reader.spec.axis.has_value()};
      const Fitted fitted =
          fit_weights({&trial, 1}, reader.spec, options, weight_smoothing(factors, reader));
      const Summary errors = summarize(fitted.error, reader.weight_axis);
      for (size_t i = 0; i < channels(); ++i) {
        noise += errors.mean_square(i) * seen_.summary().variance(i) * static_cast<double>(outputs);
      }
    }
    return noise;
  }

  const RangeEstimator& seen_;
  Range range_;
  const QuantizerSpec& spec_;
  std::span<const Reader> readers_;
  /// Of all readers, by input channel.
  Summary weights_;
};

}  // namespace

std::vector<float> smoothing_factors(const RangeEstimator& seen, const QuantizerSpec& spec,
                                     std::span<const Reader> readers, std::optional<double> alpha) {
  if (alpha) {
    return Search(seen, spec, readers).as_in_paper(*alpha);
  }
  const bool has_both_halves = seen.halves()[0].count > 0 && seen.halves()[1].count > 0;
  return has_both_halves ? Search(seen, spec, readers).best()
                         : std::vector<float>(seen.summary().min.size(), 1);
}

at::Tensor weight_smoothing(std::span<const float> factors, const Reader& reader) {
  const at::Tensor inverse = at::tensor(at::ArrayRef(factors.data(), factors.size()))
                                 .reciprocal()
                                 .to(reader.weight.device());
  return reader.weight_axis == 0 ? inverse.unsqueeze(1) : inverse;
}

}  // namespace netfold::detail
