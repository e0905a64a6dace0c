#pragma once

#include <cstdint>

// The inner loops of rounding. Matrices here are transposed, with a row for each input, so that
// each lane of a vector works on one output. They take the outputs from `begin` to `end`.

namespace netfold::detail {

/// Outputs come in multiples of this.
inline constexpr int64_t kStripWidth = 16;
/// The side of ErrorCosts::blocks is the group size, rounded up to a multiple of this.
inline constexpr int64_t kBlockStep = 8;

/// The grids of a matrix: `scales` and `zero_points` have a row for each group.
struct GridsView {
  int bits;
  bool symmetric;
  int64_t group_size;
  /// The length of every row, here and in the matrices that go with it.
  int64_t outputs;
  float* scales;
  float* zero_points;
};

/// What the rounding errors e of one output's weights cost.
struct ErrorCosts {
  /// The sum of importance * e^2. Null counts each input as 1.
  const float* importance = nullptr;
  /// If set, it is instead the sum of e' B e over the groups, plus (mean . e)^2. Each B is lower
  /// triangular.
  const float* blocks = nullptr;
  const float* mean = nullptr;
};

/// Gives each group the grid that costs least among `cuts` x `cuts` ranges, the first of which is
/// from its least to its greatest weight. Scales are bfloat16 numbers. `losses` gets each output's
/// cost.
void choose_grids(const float* weights, int64_t inputs, const ErrorCosts& costs, int cuts,
                  const GridsView& grids, float* losses, int64_t begin, int64_t end);

/// Inputs that are rounded one after the other.
struct RoundingRun {
  int64_t inputs;
  const float* weights;
  /// For each input: its group, and what multiplies its scale.
  const int64_t* groups;
  const float* factors;
  /// What is rounded in place of each weight is its entry here, plus `feedback[i][j]` times the
  /// error of each earlier input j. A weight of zero stays zero. `feedback` may be null.
  const float* aims;
  const float* feedback;
  int64_t feedback_stride;
  /// The results: the levels, and each weight less its rounded value.
  float* levels;
  float* errors;
};

void round_run(const RoundingRun& run, const GridsView& grids, int64_t begin, int64_t end);

}  // namespace netfold::detail
