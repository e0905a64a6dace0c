#include <netfold/compression/distributed/detail/ranks.h>
#include <netfold/compression/quantization/detail/calibration.h>
#include <netfold/graph/error.h>

#include <map>

namespace netfold::detail {
namespace {

class Calibrator {
 public:
  Calibrator(Network& net, const QuantizationSettings& settings)
      : net_(net), settings_(settings), probe_(net.fork()) {
    plan();
  }

  bool needs_data() const { return !placed_.activations.empty(); }

  void observe(const Shard::Round& round, Ranks& ranks) {
    const Example* own = round.example;
    batch_ = {round.first_sample, own != nullptr ? own->samples() : 0};
    const auto new_paths = ranks.gather_examples(own != nullptr && !run(*own) ? own : nullptr);
    const bool all_known =
        std::ranges::none_of(new_paths, [](const auto& example) { return example.has_value(); });
    end_forward(all_known);
    // Every rank records every new path, in the order in which one process would have met them.
    for (int rank = 0; !all_known && rank < ranks.size(); ++rank) {
      if (const std::optional<Example>& example = new_paths[rank]) {
        net_.record(*example);
        plan();
      }
      if (rank == ranks.own() && own != nullptr) {
        probe_.dry_run(*own);
        end_forward(true);
      }
    }
  }

  void merge(Ranks& ranks) {
    for (const auto& [port, observer] : observers_) {
      observer->merge(ranks);
    }
    for (const auto& [node, observer] : factors_) {
      observer->merge(ranks);
    }
  }

  Calibration results() && {
    Calibration results = std::move(placed_);
    // A sum with a mask stays in float as a whole.
    for (const auto& [placement, seen] : results.activations) {
      if (seen->reads_infinity()) {
        leave_out(results, placement, "it reads values that are not finite");
      }
    }
    for (auto& [placement, seen] : results.activations) {
      std::erase_if(placement.ports,
                    [&](PortId port) { return results.reasons.contains(port.node); });
    }
    constexpr const char* kUnreached = "no calibration sample reached it";
    std::erase_if(results.activations, [&](const Calibration::Activation& each) {
      return each.placement.ports.empty() ||
             (each.seen->estimator().empty() && leave_out(results, each.placement, kUnreached));
    });
    std::erase_if(results.weights, [&](const Calibration::Weight& each) {
      return each.seen->weights().empty() && leave_out(results, each.placement, kUnreached);
    });
    for (const auto& [node, observer] : factors_) {
      if (observer->saw_factor()) {
        results.with_factors.insert(node);
      }
    }
    return results;
  }

 private:
  static bool leave_out(Calibration& results, const Placement& placement, const char* reason) {
    for (const PortId& port : placement.ports) {
      results.reasons.emplace(port.node, reason);
    }
    return true;
  }

  /// False if the example takes a new path.
  bool run(const Example& example) const {
    try {
      return probe_.dry_run(example);
    } catch (const UnrecordedPath&) {
      return false;
    }
  }

  void end_forward(bool keep) {
    for (const auto& [port, observer] : observers_) {
      observer->end_forward(keep);
    }
  }

  /// Places observers on the graph as it is now. They keep what their ports' observers have seen.
  void plan() {
    const auto earlier = std::exchange(observers_, {});
    const Graph graph = net_.graph();
    const auto watch = [&](PortId port, const std::shared_ptr<Hook>& hook) {
      probe_.register_insertion_command(
          {InsertionPoint::operator_pre(graph[port.node].address, port.port), hook,
           priority::kQuantization});
    };
    probe_ = net_.fork();
    placed_ = {};
    for (const Placement& placement : place_quantizers(graph, settings_)) {
      const std::shared_ptr<Observer> observer = add_observer(graph, placement);
      for (const PortId& port : placement.ports) {
        if (const auto found = earlier.find(port); found != earlier.end()) {
          observer->inherit(*found->second);
        }
        watch(port, observer);
      }
      const PortId first = placement.ports[0];
      observers_[first] = observer;
      if (placement.is_weight && graph[first.node].op == "addmm" &&
          std::ranges::none_of(graph[first.node].ports, &Port::written)) {
        watch(first,
              factors_.try_emplace(first.node, std::make_shared<FactorObserver>()).first->second);
      }
    }
    probe_.commit();
  }

  std::shared_ptr<Observer> add_observer(const Graph& graph, const Placement& placement) {
    if (placement.is_weight) {
      const auto seen = std::make_shared<WeightObserver>(graph[placement.ports[0].node].address);
      placed_.weights.push_back({placement, seen});
      return seen;
    }
    const auto required = std::ranges::find_if(
        placement.ports, [&](PortId port) { return !is_optional(graph[port.node]); });
    const auto seen = std::make_shared<ActivationObserver>(
        placement.range, required == placement.ports.end() ? "" : graph[required->node].address,
        batch_);
    placed_.activations.push_back({placement, seen});
    return seen;
  }

  Network& net_;
  const QuantizationSettings& settings_;
  Batch batch_;
  Network probe_;
  Calibration placed_;
  /// Each under its first port.
  std::map<PortId, std::shared_ptr<Observer>> observers_;
  std::map<NodeId, std::shared_ptr<FactorObserver>> factors_;
};

}  // namespace

Calibration calibrate(Network& net, const QuantizationSettings& settings, const Shard& shard) {
  Calibrator calibrator(net, settings);
  if (!calibrator.needs_data()) {
    Ranks alone;
    for (const Example& example : std::vector(net.examples())) {
      calibrator.observe({&example}, alone);
    }
    return std::move(calibrator).results();
  }
  if (!shard) {
    throw Error("compress", "quantization needs data to calibrate the activations' ranges on.");
  }
  Ranks& ranks = shard.ranks();
  if (shard.read({settings.samples, "Calibrating", "calibration sample"},
                 [&](const Shard::Round& round) { calibrator.observe(round, ranks); }) == 0) {
    throw Error("compress", "the calibration data is empty.");
  }
  if (!ranks.alone()) {
    calibrator.merge(ranks);
  }
  return std::move(calibrator).results();
}

}  // namespace netfold::detail
