#include <netfold/compression/quantization/kernels/detail/instruction_sets.h>
#include <netfold/compression/weight_compression/detail/simd.h>

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "netfold/compression/weight_compression/detail/simd.cc"
#include <hwy/foreach_target.h>
// Must follow foreach_target.h.
#include <hwy/aligned_allocator.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace netfold::detail {
namespace HWY_NAMESPACE {  // NOLINT(readability-identifier-naming)
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, kStripWidth>;
using Vector = hn::Vec<Floats>;

HWY_INLINE Vector all(float value) { return hn::Set(Floats(), value); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(Floats(), from); }
HWY_INLINE void store(Vector value, float* to) { hn::StoreU(value, Floats(), to); }
HWY_INLINE int64_t lanes() { return static_cast<int64_t>(hn::Lanes(Floats())); }

HWY_INLINE float lowest_level(const GridsView& grids) {
  return static_cast<float>(-(1 << (grids.bits - 1)));
}
HWY_INLINE float highest_level(const GridsView& grids) { return -lowest_level(grids) - 1; }

/// The least bfloat16 step with which the levels reach from `low` to `high`.
HWY_INLINE Vector scale_for(Vector low, Vector high, const GridsView& grids) {
  constexpr float kSmallest = 1e-30F;
  const float top = highest_level(grids);
  const float bottom = lowest_level(grids);
  const Vector exact = grids.symmetric ? hn::Max(hn::Div(high, all(top)), hn::Div(low, all(bottom)))
                                       : hn::Div(hn::Sub(high, low), all(top - bottom));
  const hn::RebindToUnsigned<Floats> words;
  const auto raised =
      hn::Add(hn::BitCast(words, hn::Max(exact, all(kSmallest))), hn::Set(words, 0xFFFF));
  return hn::BitCast(Floats(), hn::And(raised, hn::Set(words, 0xFFFF0000)));
}

HWY_INLINE Vector zero_point_for(Vector low, Vector scale, const GridsView& grids) {
  return grids.symmetric
             ? all(0)
             : hn::Min(hn::Sub(all(lowest_level(grids)), hn::Round(hn::Div(low, scale))),
                       all(highest_level(grids)));
}

/// e' B e. Eight rows at a time keep the multipliers busy, and share each load of an error.
HWY_INLINE Vector quadratic_form(const float* block, int64_t side, const float* errors) {
  Vector total = all(0);
  for (int64_t i = 0; i < side; i += kBlockStep) {
    // Some instruction sets allow no arrays of vectors, so the sums are arguments.
    const auto add_rows = [&](auto... sums) HWY_ATTR {
      static_assert(sizeof...(sums) == kBlockStep);
      for (int64_t j = 0; j < i + kBlockStep; ++j) {
        const Vector error = load(errors + j * lanes());
        int64_t row = i;
        ((sums = hn::MulAdd(all(block[row++ * side + j]), error, sums)), ...);
      }
      int64_t row = i;
      ((total = hn::MulAdd(sums, load(errors + row++ * lanes()), total)), ...);
    };
    const Vector zero = all(0);
    add_rows(zero, zero, zero, zero, zero, zero, zero, zero);
  }
  return total;
}

void choose(const float* weights, int64_t inputs, const ErrorCosts& costs, int cuts,
            const GridsView& grids, float* losses, int64_t begin, int64_t end) {
  const int64_t side = (grids.group_size + kBlockStep - 1) / kBlockStep * kBlockStep;
  const auto memory = hwy::AllocateAligned<float>(2 * side * lanes());
  float* const group = memory.get();
  float* const errors = group + side * lanes();
  // Each cut takes this share off one end of the range.
  const float cut = 0.9F / static_cast<float>(1 << grids.bits);
  for (int64_t output = begin; output < end; output += lanes()) {
    Vector total = all(0);
    // mean . e over the groups so far, which the later ones can cancel.
    Vector drift = all(0);
    for (int64_t first = 0, index = 0; first < inputs; first += grids.group_size, ++index) {
      const int64_t size = std::min(grids.group_size, inputs - first);
      Vector least = all(0);
      Vector greatest = all(0);
      for (int64_t i = 0; i < size; ++i) {
        const Vector weight = load(weights + (first + i) * grids.outputs + output);
        store(weight, group + i * lanes());
        least = hn::Min(least, weight);
        greatest = hn::Max(greatest, weight);
      }
      std::fill(errors + size * lanes(), errors + side * lanes(), 0.0F);
      Vector best = all(0);
      Vector best_scale = best;
      Vector best_zero = best;
      Vector best_drift = best;
      for (int trial = 0; trial < cuts * cuts; ++trial) {
        const int low_cuts = trial / cuts;
        const Vector low = hn::Mul(least, all(1 - cut * static_cast<float>(low_cuts)));
        const Vector high = hn::Mul(greatest, all(1 - cut * static_cast<float>(trial % cuts)));
        const Vector scale = scale_for(low, high, grids);
        const Vector zero = zero_point_for(low, scale, grids);
        const Vector inverse = hn::Div(all(1), scale);
        const Vector bottom = hn::Sub(all(lowest_level(grids)), zero);
        const Vector top = hn::Sub(all(highest_level(grids)), zero);
        Vector loss = all(0);
        Vector moved = drift;
        for (int64_t i = 0; i < size; ++i) {
          const Vector weight = load(group + i * lanes());
          const Vector steps = hn::Clamp(hn::Round(hn::Mul(weight, inverse)), bottom, top);
          const Vector error = hn::NegMulAdd(steps, scale, weight);
          if (costs.blocks != nullptr) {
            store(error, errors + i * lanes());
            moved = hn::MulAdd(all(costs.mean[first + i]), error, moved);
          } else {
            const float importance = costs.importance != nullptr ? costs.importance[first + i] : 1;
            loss = hn::MulAdd(hn::Mul(all(importance), error), error, loss);
          }
        }
        if (costs.blocks != nullptr) {
          loss = hn::MulAdd(moved, moved,
                            quadratic_form(costs.blocks + index * side * side, side, errors));
        }
        const auto better = trial == 0 ? hn::Eq(best, best) : hn::Lt(loss, best);
        best = hn::IfThenElse(better, loss, best);
        best_scale = hn::IfThenElse(better, scale, best_scale);
        best_zero = hn::IfThenElse(better, zero, best_zero);
        best_drift = hn::IfThenElse(better, moved, best_drift);
      }
      store(best_scale, grids.scales + index * grids.outputs + output);
      store(best_zero, grids.zero_points + index * grids.outputs + output);
      total = hn::Add(hn::NegMulAdd(drift, drift, total), best);
      drift = best_drift;
    }
    store(total, losses + output);
  }
}

void round_inputs(const RoundingRun& run, const GridsView& grids, int64_t begin, int64_t end) {
  const Vector bottom = all(lowest_level(grids));
  const Vector top = all(highest_level(grids));
  for (int64_t i = 0; i < run.inputs; ++i) {
    for (int64_t output = begin; output < end; output += lanes()) {
      const int64_t at = i * grids.outputs + output;
      Vector aim = load(run.aims + at);
      for (int64_t j = 0; run.feedback != nullptr && j < i; ++j) {
        aim = hn::MulAdd(all(run.feedback[i * run.feedback_stride + j]),
                         load(run.errors + j * grids.outputs + output), aim);
      }
      const Vector weight = load(run.weights + at);
      aim = hn::IfThenZeroElse(hn::Eq(weight, all(0)), aim);
      const int64_t grid = run.groups[i] * grids.outputs + output;
      const Vector step = hn::Mul(load(grids.scales + grid), all(run.factors[i]));
      const Vector zero = load(grids.zero_points + grid);
      const Vector level = hn::Clamp(hn::Add(hn::Round(hn::Div(aim, step)), zero), bottom, top);
      store(level, run.levels + at);
      store(hn::NegMulAdd(hn::Sub(level, zero), step, weight), run.errors + at);
    }
  }
}

}  // namespace
}  // namespace HWY_NAMESPACE
}  // namespace netfold::detail
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace netfold::detail {

HWY_EXPORT(choose);
HWY_EXPORT(round_inputs);

void choose_grids(const float* weights, int64_t inputs, const ErrorCosts& costs, int cuts,
                  const GridsView& grids, float* losses, int64_t begin, int64_t end) {
  HWY_DYNAMIC_DISPATCH(choose)(weights, inputs, costs, cuts, grids, losses, begin, end);
}

void round_run(const RoundingRun& run, const GridsView& grids, int64_t begin, int64_t end) {
  HWY_DYNAMIC_DISPATCH(round_inputs)(run, grids, begin, end);
}

}  // namespace netfold::detail
#endif
