#include <ATen/Parallel.h>
#include <ATen/ops/addmm.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/ones.h>
#include <ATen/ops/zeros.h>
#include <netfold/compression/weight_compression/detail/rounding.h>
#include <netfold/compression/weight_compression/detail/simd.h>

#include <cmath>

namespace netfold::detail {
namespace {

/// Outputs are independent, so they are taken this many at a time to bound the memory. It is no
/// power of two, whose rows would compete for the same cache sets.
constexpr int64_t kTileOutputs = 17 * kStripWidth;
/// The errors of this many inputs are passed on to the later ones in one matrix product.
constexpr int64_t kRunInputs = 64;
constexpr int kCuts = 6;

const float* values_of(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.const_data_ptr<float>() : nullptr;
}

/// Some rows of a matrix, transposed and padded as the inner loops take them, and their grids.
class Tile {
 public:
  Tile(const at::Tensor& rows, const PackingFormat& format, const at::Tensor& offsets = {})
      : count_(rows.size(0)),
        inputs_(rows.size(1)),
        outputs_(groups_in(count_, kStripWidth) * kStripWidth),
        weights_(at::zeros({inputs_, outputs_}, at::kFloat)),
        scales_(at::empty({groups_in(inputs_, format.group_size), outputs_}, at::kFloat)),
        zero_points_(at::empty(scales_.sizes(), at::kFloat)),
        grids_{format.bits,
               format.symmetric,
               format.group_size,
               outputs_,
               scales_.mutable_data_ptr<float>(),
               zero_points_.mutable_data_ptr<float>()} {
    const at::Tensor used = weights_.narrow(1, 0, count_).copy_(rows.t());
    energy_ = energy_of(weights_);
    if (offsets.defined()) {
      used.sub_(offsets.unsqueeze(1));
    }
  }

  const at::Tensor& weights() const { return weights_; }
  double energy() const { return energy_; }

  /// Returns the cost.
  double choose(const at::Tensor& factors, const ErrorCosts& costs, int cuts) {
    const at::Tensor scaled = factors.defined() ? weights_.div(factors.unsqueeze(1)) : weights_;
    const at::Tensor losses = at::empty({outputs_}, at::kFloat);
    for_each_strip([&, from = values_of(scaled), to = losses.mutable_data_ptr<float>()](
                       int64_t begin, int64_t end) {
      choose_grids(from, inputs_, costs, cuts, grids_, to, begin, end);
    });
    return losses.sum().item<double>();
  }

  /// Rounds to the chosen grids, writes the rows of `packed` from `first` on, and returns the
  /// energy of the errors.
  double round(const RoundingPlan& plan, const PackedMatrix& packed, int64_t first) const {
    const bool feeds_back = plan.order.defined();
    const at::Tensor order = feeds_back ? plan.order : at::arange(inputs_, at::kLong);
    const at::Tensor weights = feeds_back ? weights_.index_select(0, order) : weights_;
    const at::Tensor groups = order.floor_divide(grids_.group_size);
    const at::Tensor factors = plan.factors.defined() ? plan.factors.index_select(0, order)
                                                      : at::ones({inputs_}, at::kFloat);
    at::Tensor levels = at::empty(weights.sizes(), at::kFloat);
    const at::Tensor errors = at::empty(weights.sizes(), at::kFloat);
    const int64_t step = feeds_back ? kRunInputs : inputs_;
    for (int64_t start = 0; start < inputs_; start += step) {
      const int64_t end = std::min(start + step, inputs_);
      const at::Tensor own = weights.slice(0, start, end);
      const at::Tensor feedback = feeds_back ? plan.feedback.slice(0, start, end) : at::Tensor();
      const at::Tensor aims =
          start == 0 ? own : at::addmm(own, feedback.slice(1, 0, start), errors.slice(0, 0, start));
      const RoundingRun run{end - start,
                            values_of(own),
                            groups.const_data_ptr<int64_t>() + start,
                            values_of(factors) + start,
                            values_of(aims),
                            feeds_back ? values_of(feedback) + start : nullptr,
                            inputs_,
                            levels[start].mutable_data_ptr<float>(),
                            errors[start].mutable_data_ptr<float>()};
      for_each_strip([&](int64_t from, int64_t to) { round_run(run, grids_, from, to); });
    }
    levels = levels.to(at::kChar);
    levels = feeds_back ? levels.index_copy(0, order, levels) : levels;
    const auto rows_of = [&](const at::Tensor& values) { return values.narrow(1, 0, count_).t(); };
    packed.codes.narrow(0, first, count_)
        .copy_(pack_levels(rows_of(levels).contiguous(), grids_.bits));
    packed.scales.narrow(0, first, count_).copy_(rows_of(scales_));
    packed.zero_points.narrow(0, first, count_).copy_(rows_of(zero_points_));
    return energy_of(errors);
  }

 private:
  static double energy_of(const at::Tensor& values) {
    return values.flatten().dot(values.flatten()).item<double>();
  }

  void for_each_strip(c10::function_ref<void(int64_t, int64_t)> work) const {
    at::parallel_for(0, outputs_ / kStripWidth, 1, [&](int64_t begin, int64_t end) {
      work(begin * kStripWidth, end * kStripWidth);
    });
  }

  int64_t count_;
  int64_t inputs_;
  int64_t outputs_;
  at::Tensor weights_;
  at::Tensor scales_;
  at::Tensor zero_points_;
  GridsView grids_;
  double energy_ = 0;
};

/// The logarithms less their median. Zeros count as a small share of the largest value.
at::Tensor centred_logarithms(const at::Tensor& values) {
  const at::Tensor logarithms = values.clamp_min(values.max().mul(1e-12).add(1e-30)).log();
  return logarithms.sub(logarithms.median());
}

}  // namespace

RoundedMatrix round_matrix(const at::Tensor& matrix, const PackingFormat& format,
                           const RoundingPlan& plan) {
  const int64_t rows = matrix.size(0);
  const int64_t columns = matrix.size(1);
  const int64_t groups = groups_in(columns, format.group_size);
  const auto empty = [&](int64_t width, at::ScalarType dtype) {
    return at::empty({rows, width}, matrix.options().dtype(dtype));
  };
  const auto moved = [&](const at::Tensor& tensor) {
    return tensor.defined() ? tensor.to(matrix.device()) : tensor;
  };
  const PackedMatrix packed{
      format.bits,
      format.group_size,
      columns,
      empty(packed_bytes(columns, format.bits), format.bits == 8 ? at::kChar : at::kByte),
      empty(groups, at::kBFloat16),
      empty(groups, at::kChar),
      moved(plan.factors),
      moved(plan.offsets)};
  const ErrorCosts costs{values_of(plan.importance), values_of(plan.blocks), values_of(plan.mean)};
  double signal = 0;
  double noise = 0;
  for (int64_t first = 0; first < rows; first += kTileOutputs) {
    Tile tile(matrix.slice(0, first, first + kTileOutputs), format, plan.offsets);
    tile.choose(plan.factors, costs, plan.importance.defined() ? kCuts : 1);
    signal += tile.energy();
    noise += tile.round(plan, packed, first);
  }
  return {packed, noise > 0 ? 10 * std::log10(signal / noise) : INFINITY};
}

at::Tensor search_factors(const at::Tensor& matrix, const PackingFormat& format,
                          const at::Tensor& importance) {
  // An input that calibration hardly saw must not lose all its precision.
  const double widest = std::log(8.0);
  const double narrowest = -std::log(256.0);
  Tile sample(matrix.slice(0, 0, matrix.size(0), groups_in(matrix.size(0), kTileOutputs)), format);
  const at::Tensor salience = centred_logarithms(importance);
  const at::Tensor size = centred_logarithms(sample.weights().square().sum(1));
  at::Tensor best;
  double least = 0;
  // The first trial scales nothing. Both logarithms are of squares, so 0.5 evens them out fully.
  for (const double evening : {0.0, 0.125, 0.25, 0.375, 0.5}) {
    for (const double favour : {0.0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5}) {
      const at::Tensor factors =
          size.mul(evening).sub(salience, favour).clamp(narrowest, widest).exp();
      const at::Tensor scaled = importance.mul(factors.square());
      const double cost = sample.choose(factors, {values_of(scaled)}, 1);
      if (!best.defined() || cost < least) {
        best = factors;
        least = cost;
      }
    }
  }
  return best;
}

}  // namespace netfold::detail
