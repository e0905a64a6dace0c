#include <netfold/compression/quantization/detail/builder.h>
#include <netfold/compression/quantization/detail/quantization.h>
#include <netfold/compression/quantization/precision/detail/search.h>
#include <netfold/compression/quantization/reconstruction/detail/reconstruction.h>
#include <netfold/graph/error.h>

namespace netfold::detail {
namespace {

class Builder : public AlgorithmBuilder {
 public:
  explicit Builder(const AlgorithmSetup& setup)
      : section_(setup.section),
        settings_(setup),
        shard_(setup.shard),
        data_(setup.data),
        metric_(setup.metric) {}

  std::string name() const override { return Quantization::kName; }
  int priority() const override { return priority::kQuantization; }

  std::shared_ptr<Algorithm> build(Network& draft) override {
    Calibration seen = calibrate(draft, settings_, shard_);
    if (seen.activations.empty() && seen.weights.empty()) {
      throw Error("compress",
                  "quantization finds no floating-point convolution, product, embedding "
                  "or recurrent layer outside the ignored scopes.");
    }
    std::optional<PrecisionSearch> search;
    if (settings_.accuracy_aware) {
      seen = search.emplace(draft, settings_, *settings_.accuracy_aware, metric_).run(seen, data_);
    }
    Installation installation = plan_installation(draft, settings_, seen);
    AlgorithmStatistics report;
    if (settings_.reconstruction) {
      report.tables["blocks"] = reconstruct(draft, installation, *settings_.reconstruction, data_);
    }
    if (search) {
      search->judge(installation, report);
    }
    for (const Installation::Part& part : installation.parts) {
      part.queue_on(draft);
    }
    return std::make_shared<Quantization>(section_, installation, std::move(report));
  }

 private:
  ConfigSection section_;
  QuantizationSettings settings_;
  Shard shard_;
  Data data_;
  std::function<double(const Network&)> metric_;
};

}  // namespace

std::shared_ptr<AlgorithmBuilder> make_quantization(const AlgorithmSetup& setup) {
  return std::make_shared<Builder>(setup);
}

}  // namespace netfold::detail
