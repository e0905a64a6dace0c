#include <absl/strings/str_cat.h>
#include <netfold/compression/progress.h>
#include <netfold/compression/quantization/detail/calibration.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/dry_run.h>

#include <map>

namespace netfold::detail {
namespace {

/// The forward in progress.
struct Batch {
  int64_t first_sample = 0;
  int64_t samples = 1;
};

/// Stands where a quantizer will. It is pure as far as the network can tell, which has it called
/// once for all its ports.
class Observer : public Hook {
 public:
  Observer(Placement placement, const RangeOptions& options, const Graph& graph, const Batch& batch)
      : placement(std::move(placement)),
        estimator(options, this->placement.spec.axis),
        batch_(batch) {
    for (const PortId& port : this->placement.ports) {
      if (required_by_.empty() && !is_optional(graph[port.node])) {
        required_by_ = graph[port.node].address;
      }
    }
  }

  bool is_pure() const override { return true; }

  at::Tensor forward(const at::Tensor& tensor) override {
    if (placement.is_weight && !estimator.empty()) {
      return {};
    }
    device = tensor.device();
    if (!estimator.observe(tensor, placement.is_weight ? 1 : batch_.samples)) {
      reads_infinity = true;
      if (!required_by_.empty()) {
        refuse(tensor);
      }
    }
    return {};
  }

  Placement placement;
  RangeEstimator estimator;
  at::Device device = at::kCPU;
  bool reads_infinity = false;

 private:
  [[noreturn]] void refuse(const at::Tensor& tensor) const {
    const char* what = tensor.isnan().any().item<bool>() ? "NaN" : "infinity";
    if (placement.is_weight) {
      throw Error("compress", absl::StrCat("the weight of ", required_by_, " holds ", what, "."));
    }
    std::string sample = absl::StrCat("sample ", batch_.first_sample);
    if (tensor.dim() > 1 && tensor.size(0) == batch_.samples) {
      const at::Tensor finite = tensor.isfinite().flatten(1).all(1).to(at::kInt);
      sample = absl::StrCat("sample ", batch_.first_sample + finite.argmin().item<int64_t>());
    } else if (batch_.samples > 1) {
      sample = absl::StrCat("the batch that starts at ", sample);
    }
    throw Error("compress",
                absl::StrCat("in the calibration data, ", sample, " (counting from 0) brings ",
                             what, " to ", required_by_, "."));
  }

  const Batch& batch_;
  /// The first node among its ports that cannot stay in float.
  std::string required_by_;
};

class Calibration {
 public:
  Calibration(Network& net, const QuantizationSettings& settings)
      : net_(net), settings_(settings), probe_(net.fork()) {
    plan();
  }

  bool needs_data() const {
    return std::ranges::any_of(observers_,
                               [](const auto& each) { return !each->placement.is_weight; });
  }
  int64_t samples() const { return batch_.first_sample; }

  void observe(const Example& example) {
    batch_.samples = example.samples();
    if (!run(example)) {
      std::ranges::for_each(observers_,
                            [](const auto& observer) { observer->estimator.discard(); });
      net_.record(example);
      plan();
      probe_.dry_run(example);
    }
    std::ranges::for_each(observers_, [](const auto& observer) { observer->estimator.accept(); });
    batch_.first_sample += batch_.samples;
  }

  std::vector<Calibrated> results() const {
    // A sum with a mask stays in float as a whole.
    std::set<NodeId> masked;
    for (const auto& observer : observers_) {
      for (const PortId& port : observer->placement.ports) {
        if (observer->reads_infinity) {
          masked.insert(port.node);
        }
      }
    }
    std::vector<Calibrated> results;
    for (const auto& observer : observers_) {
      Placement kept = observer->placement;
      Placement dropped = kept;
      std::erase_if(kept.ports, [&](const PortId& port) { return masked.contains(port.node); });
      std::erase_if(dropped.ports, [&](const PortId& port) { return !masked.contains(port.node); });
      if (!dropped.ports.empty()) {
        results.push_back({dropped, std::nullopt, "it reads values that are not finite"});
      }
      if (!kept.ports.empty() && observer->estimator.empty()) {
        results.push_back({kept, std::nullopt, "no calibration sample reached it"});
      } else if (!kept.ports.empty()) {
        results.push_back({kept, observer->estimator.range(), "", observer->device});
      }
    }
    return results;
  }

 private:
  /// False if the example takes a new path.
  bool run(const Example& example) const {
    try {
      return probe_.dry_run(example);
    } catch (const UnrecordedPath&) {
      return false;
    }
  }

  /// Places observers on the graph as it is now. They keep what their ports' observers have seen.
  void plan() {
    std::map<PortId, std::shared_ptr<Observer>> earlier;
    for (auto& observer : std::exchange(observers_, {})) {
      earlier[observer->placement.ports[0]] = std::move(observer);
    }
    const Graph graph = net_.graph();
    const auto tree = net_.modules();
    probe_ = net_.fork();
    for (Placement& placement : place_quantizers(graph, *tree, settings_)) {
      const GroupSettings& group = placement.is_weight ? settings_.weights : settings_.activations;
      const auto observer =
          std::make_shared<Observer>(std::move(placement), group.range, graph, batch_);
      for (const PortId& port : observer->placement.ports) {
        const auto found = earlier.find(port);
        if (found != earlier.end() && found->second->placement.spec == observer->placement.spec) {
          observer->estimator.merge(found->second->estimator);
          observer->device = found->second->device;
          observer->reads_infinity = observer->reads_infinity || found->second->reads_infinity;
        }
        probe_.register_insertion_command(
            {InsertionPoint::operator_pre(graph[port.node].address, port.port), observer,
             priority::kQuantization});
      }
      observers_.push_back(observer);
    }
    probe_.commit();
  }

  Network& net_;
  const QuantizationSettings& settings_;
  Batch batch_;
  Network probe_;
  std::vector<std::shared_ptr<Observer>> observers_;
};

}  // namespace

std::vector<Calibrated> calibrate(Network& net, const QuantizationSettings& settings,
                                  const Data& data) {
  Calibration calibration(net, settings);
  if (!calibration.needs_data()) {
    for (const Example& example : std::vector(net.examples())) {
      calibration.observe(example);
    }
    return calibration.results();
  }
  if (!data) {
    throw Error("compress", "quantization needs data to calibrate the activations' ranges on.");
  }
  Progress progress("Calibrating", settings.samples);
  data.for_each([&](const Example& example) {
    try {
      calibration.observe(example);
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      rethrow_as_error(
          "compress",
          absl::StrCat("the model failed on calibration sample ", calibration.samples()), example,
          error);
    }
    progress.set(calibration.samples());
    return calibration.samples() < settings.samples;
  });
  if (calibration.samples() == 0) {
    throw Error("compress", "the calibration data is empty.");
  }
  progress.set(settings.samples);
  return calibration.results();
}

}  // namespace netfold::detail
