#pragma once

#include <netfold/compression/quantization/precision/detail/ladder.h>

namespace netfold::detail {

/// Chooses each layer's precision. It measures the noise that each unit alone adds to the outputs
/// on each rung, takes those to add up, and raises first what removes most noise for its cost.
class PrecisionSearch {
 public:
  using Metric = std::function<double(const Network&)>;

  PrecisionSearch(Network net, const QuantizationSettings& settings, PrecisionGoal goal,
                  Metric metric)
      : net_(std::move(net)),
        settings_(settings),
        goal_(std::move(goal)),
        metric_(std::move(metric)) {}

  /// `seen` with the chosen widths, and without the layers that stay in float.
  Calibration run(const Calibration& seen, const Data& data);
  /// Measures the final hooks against the goal, and warns if they miss it.
  void judge(const Installation& installation, AlgorithmStatistics& report) const;

 private:
  using Choice = Ladder::Choice;
  struct Option {
    size_t rung = 0;
    double noise = 0;
    double cost = 0;
  };
  struct Raise {
    size_t unit = 0;
    size_t rung = 0;
    /// Noise removed for each unit of cost.
    double gain = 0;
  };

  double cost_of(const Network& fork) const;
  double drop_of(double metric) const;
  void measure(const Ladder& ladder, const Data& data);
  std::vector<Raise> rank() const;
  Choice within_budget(const Ladder& ladder) const;
  Choice within_drop(const Ladder& ladder) const;

  Network net_;
  const QuantizationSettings& settings_;
  PrecisionGoal goal_;
  Metric metric_;
  double float_metric_ = 0;
  /// For each unit, in rising order.
  std::vector<std::vector<Option>> options_;
  std::vector<AlgorithmStatistics::Row> rows_;
};

}  // namespace netfold::detail
