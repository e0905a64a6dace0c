#include <netfold/compression/progress.h>
#include <netfold/compression/quantization/precision/detail/output_noise.h>
#include <netfold/compression/quantization/precision/detail/search.h>
#include <netfold/graph/error.h>

#include <bit>
#include <cmath>

namespace netfold::detail {

using Kind = PrecisionGoal::Kind;

Calibration PrecisionSearch::run(const Calibration& seen, const Data& data) {
  if (goal_.kind == Kind::kDrop) {
    float_metric_ = metric_(net_);
    if (!std::isfinite(float_metric_) || (goal_.relative && float_metric_ == 0)) {
      throw Error("compress", absl::StrCat("the metric is ", float_metric_,
                                           " before quantization, so no drop can be measured."));
    }
  }
  const Ladder ladder(net_, settings_, goal_.bits, seen);
  measure(ladder, data);
  const Choice choice = goal_.kind == Kind::kDrop ? within_drop(ladder) : within_budget(ladder);
  for (size_t unit = 0; unit < ladder.units(); ++unit) {
    const std::optional<int> bits = ladder.bits(unit, choice[unit]);
    rows_.push_back({ladder.name(unit),
                     {{"snr_db", decibels(1, options_[unit][0].noise)}},
                     bits ? "" : "float"});
    if (bits) {
      rows_.back().values["bits"] = *bits;
    }
  }
  std::ranges::stable_sort(rows_, {}, [](const auto& row) { return row.values.at("snr_db"); });
  return ladder.calibration(choice);
}

double PrecisionSearch::cost_of(const Network& fork) const {
  const CostReport cost = fork.cost();
  return static_cast<double>(goal_.kind == Kind::kBytes ? cost.stored_bytes : cost.bit_operations);
}

double PrecisionSearch::drop_of(double metric) const {
  const double drop = (float_metric_ - metric) / (goal_.relative ? std::abs(float_metric_) : 1);
  return std::isnan(drop) ? INFINITY : drop;
}

void PrecisionSearch::measure(const Ladder& ladder, const Data& data) {
  const OutputNoise noise(net_, data, goal_.samples);
  const double float_cost = cost_of(net_);
  Progress progress("Ranking layers", static_cast<int64_t>(ladder.units()));
  options_.resize(ladder.units());
  for (size_t unit = 0; unit < ladder.units(); ++unit) {
    Choice alone(ladder.units(), ladder.float_rung());
    for (size_t& rung = alone[unit] = 0; rung < ladder.float_rung(); ++rung) {
      if (ladder.differs(unit, rung)) {
        const Network fork = ladder.network(alone);
        options_[unit].push_back({rung, noise.of(fork), cost_of(fork) - float_cost});
      }
    }
    if (goal_.allow_float) {
      options_[unit].push_back({ladder.float_rung()});
    }
    progress.set(static_cast<int64_t>(unit) + 1);
  }
}

std::vector<PrecisionSearch::Raise> PrecisionSearch::rank() const {
  std::vector<Raise> raises;
  for (size_t unit = 0; unit < options_.size(); ++unit) {
    const std::vector<Option>& options = options_[unit];
    const auto gain = [&](size_t from, size_t to) {
      return (options[from].noise - options[to].noise) /
             std::max(options[to].cost - options[from].cost, 1.0);
    };
    // A rung is worth what the best climb through it is, and no more than the one below.
    double worth = INFINITY;
    for (size_t next = 1; next < options.size(); ++next) {
      double best = -INFINITY;
      for (size_t top = next; top < options.size(); ++top) {
        best = std::max(best, gain(next - 1, top));
      }
      worth = std::min(worth, best);
      raises.push_back({unit, options[next].rung, worth});
    }
  }
  std::ranges::stable_sort(raises, std::greater(), &Raise::gain);
  return raises;
}

Ladder::Choice PrecisionSearch::within_budget(const Ladder& ladder) const {
  Choice choice(ladder.units(), 0);
  for (const Raise& raise : rank()) {
    const size_t before = std::exchange(choice[raise.unit], raise.rung);
    if (cost_of(ladder.network(choice)) > goal_.limit) {
      choice[raise.unit] = before;
    }
  }
  return choice;
}

Ladder::Choice PrecisionSearch::within_drop(const Ladder& ladder) const {
  const std::vector<Raise> raises = rank();
  const auto after = [&](size_t count) {
    Choice choice(ladder.units(), 0);
    for (const Raise& raise : std::span(raises).first(count)) {
      choice[raise.unit] = raise.rung;
    }
    return choice;
  };
  Progress progress("Choosing precisions", static_cast<int64_t>(std::bit_width(raises.size())) + 2);
  std::map<size_t, double> drops;
  const auto passes = [&](size_t count) {
    const double drop = drops[count] = drop_of(metric_(ladder.network(after(count))));
    progress.set(std::ssize(drops));
    return drop <= goal_.limit * (1 - goal_.margin);
  };
  if (passes(0)) {
    return after(0);
  }
  size_t failing = 0;
  size_t passing = raises.size();
  if (goal_.allow_float || (passing > 0 && passes(passing))) {
    while (passing - failing > 1) {
      const size_t middle = (failing + passing) / 2;
      (passes(middle) ? passing : failing) = middle;
    }
    return after(passing);
  }
  return after(drops[passing] < drops[0] ? passing : 0);
}

void PrecisionSearch::judge(const Installation& installation, AlgorithmStatistics& report) const {
  Network fork = net_.fork();
  for (const Installation::Part& part : installation.parts) {
    part.queue_on(fork);
  }
  fork.commit();
  double reached = cost_of(fork);
  if (goal_.kind == Kind::kDrop) {
    report.values["float_metric"] = float_metric_;
    reached = drop_of(report.values["metric"] = metric_(fork));
  }
  const bool met = reached <= goal_.limit;
  report.values["reached"] = reached;
  report.values["goal_met"] = met ? 1 : 0;
  report.tables["precisions"] = rows_;
  if (!met) {
    TORCH_WARN("[compress] accuracy_aware cannot meet ", goal_.key(), " = ", goal_.limit,
               ". The network is the nearest that it found, at ", reached, ".");
  } else if (installation.parts.empty()) {
    TORCH_WARN("[compress] accuracy_aware meets ", goal_.key(), " with every layer in float.");
  }
}

}  // namespace netfold::detail
