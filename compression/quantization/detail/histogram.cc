#include <netfold/compression/distributed/detail/wire.h>
#include <netfold/compression/quantization/detail/histogram.h>

#include <bit>
#include <cmath>
#include <numeric>

namespace netfold::detail {
namespace {

constexpr int kMantissaBits = 23;
constexpr uint32_t kSignBit = 1U << 31U;

}  // namespace

Histogram::Histogram(int precision, int octaves)
    : shift_(kMantissaBits - precision), counts_(2 * (size_t{1} << precision) * octaves) {}

int32_t Histogram::key_of(float value) const {
  return static_cast<int32_t>((std::bit_cast<uint32_t>(value) & ~kSignBit) >> shift_);
}

void Histogram::cover(float min, float max) {
  const bool empty = min_ > max_;
  min_ = std::min(min_, min);
  max_ = std::max(max_, max);
  const int64_t pairs = std::ssize(counts_) / 2;
  const int64_t rise = std::max(key_of(min_), key_of(max_)) + 1 - pairs - base_;
  if (rise <= 0) {
    return;
  }
  for (int64_t bin = 2; !empty && bin < 2 * pairs; ++bin) {
    counts_[2 * std::max<int64_t>(bin / 2 - rise, 0) + bin % 2] += std::exchange(counts_[bin], 0);
  }
  base_ += static_cast<int32_t>(rise);
}

void Histogram::add(std::span<const float> values, uint64_t weight) {
  const int32_t base = base_;
  const int32_t last = static_cast<int32_t>(counts_.size() / 2) - 1;
  uint64_t* const counts = counts_.data();
  for (const float value : values) {
    counts[2 * std::clamp(key_of(value) - base, 0, last) + (std::signbit(value) ? 1 : 0)] += weight;
  }
}

void Histogram::merge(const Histogram& other) {
  if (other.min_ > other.max_) {
    return;
  }
  cover(other.min_, other.max_);
  const int64_t size = std::ssize(counts_);
  const int64_t drop = std::min(2 * int64_t{base_ - other.base_}, size);
  for (int64_t bin = 0; bin < drop; ++bin) {
    counts_[bin % 2] += other.counts_[bin];
  }
  std::transform(other.counts_.begin() + drop, other.counts_.end(), counts_.begin(),
                 counts_.begin(), std::plus());
}

void Histogram::transfer(Wire& wire) { wire(shift_, base_, counts_, min_, max_); }

std::vector<Histogram::Bin> Histogram::bins() const {
  const auto edge = [&](size_t pair) {
    return std::bit_cast<float>(static_cast<uint32_t>(base_ + pair) << shift_);
  };
  std::vector<Bin> bins;
  const auto add = [&](float from, float to, uint64_t count) {
    if (count > 0) {
      bins.push_back({std::max(from, min_), std::min(to, max_), static_cast<double>(count)});
    }
  };
  const size_t pairs = counts_.size() / 2;
  for (size_t pair = pairs - 1; pair > 0; --pair) {
    add(-edge(pair + 1), -edge(pair), counts_[2 * pair + 1]);
  }
  add(0, 0, counts_[0] + counts_[1]);
  for (size_t pair = 1; pair < pairs; ++pair) {
    add(edge(pair), edge(pair + 1), counts_[2 * pair]);
  }
  return bins;
}

double Histogram::quantile(double share) const {
  double rank = share * static_cast<double>(std::reduce(counts_.begin(), counts_.end()));
  for (const Bin& bin : bins()) {
    if (rank <= bin.count) {
      return std::lerp(bin.from, bin.to, rank / bin.count);
    }
    rank -= bin.count;
  }
  return max_;
}

RoundingError::RoundingError(const Histogram& histogram)
    : sums_(1), min_(histogram.min_), max_(histogram.max_) {
  for (const auto& [from, to, count] : histogram.bins()) {
    // Constant and saturated tensors have their values at the very end of the last bin.
    const double middle = from == min_ && min_ < 0 ? min_ : std::midpoint(from, to);
    const double value = to == max_ && max_ > 0 ? max_ : middle;
    const Sums before = sums_.back();
    values_.push_back(value);
    sums_.push_back({before.count + count, before.values + count * value,
                     before.squares + count * value * value});
  }
}

RoundingError::Sums RoundingError::between(double from, double to) const {
  const Sums& first = sums_[std::ranges::lower_bound(values_, from) - values_.begin()];
  const Sums& last = sums_[std::ranges::lower_bound(values_, to) - values_.begin()];
  return {last.count - first.count, last.values - first.values, last.squares - first.squares};
}

// Values that go to zero or to an end count exactly, as do all on a coarse grid. On a fine one, the
// bins are too wide for that, and the others are taken as spread evenly over a step.
double RoundingError::of(const Levels& levels, double clipping_weight) const {
  const double half = levels.step / 2;
  const double bottom = std::min(levels.lowest() + half, -half);
  const double top = std::max(levels.highest() - half, half);
  double error = 0;
  double exact = 0;
  const auto go_to = [&](double level, double from, double to, double weight) {
    const Sums sums = between(from, to);
    error +=
        weight * std::max(sums.squares - 2 * level * sums.values + level * level * sums.count, 0.0);
    exact += sums.count;
  };
  go_to(levels.lowest(), -INFINITY, bottom, clipping_weight);
  constexpr int32_t kCoarseLevels = 16;
  for (int32_t level = levels.low; levels.high - levels.low < kCoarseLevels && level < levels.high;
       ++level) {
    const double value = (level - levels.zero_point) * levels.step;
    if (level != levels.low && value != 0) {
      go_to(value, value - half, value + half, 1);
    }
  }
  go_to(0, -half, half, 1);
  go_to(levels.highest(), top, INFINITY, clipping_weight);
  const double count = sums_.back().count;
  return (error + (count - exact) * half * half / 3) / count;
}

std::pair<double, double> RoundingError::best_range(const QuantizerSpec& spec, bool negative,
                                                    double clipping_weight) const {
  constexpr double kShrink = 0.98;
  constexpr int kCandidates = 400;
  // Past this multiple of the least error, clipping only grows.
  constexpr double kHopeless = 4;
  std::pair best(min_, max_);
  double least = of({spec, negative, min_, max_}, clipping_weight);
  const auto search = [&](bool moves_min, bool moves_max) {
    std::pair range(moves_min ? min_ : best.first, moves_max ? max_ : best.second);
    double least_here = INFINITY;
    for (int candidate = 0; candidate < kCandidates; ++candidate) {
      const double error = of({spec, negative, range.first, range.second}, clipping_weight);
      if (error > kHopeless * least_here) {
        return;
      }
      least_here = std::min(least_here, error);
      if (error < least) {
        least = error;
        best = range;
      }
      range.first *= moves_min ? kShrink : 1;
      range.second *= moves_max ? kShrink : 1;
    }
  };
  search(true, true);
  for (int round = 0; !spec.symmetric && min_ < 0 && max_ > 0 && round < 2; ++round) {
    search(true, false);
    search(false, true);
  }
  return best;
}

}  // namespace netfold::detail
