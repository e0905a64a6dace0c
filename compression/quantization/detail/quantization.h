#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/quantization/detail/installation.h>

namespace netfold::detail {

/// The running side of the algorithm `quantization`, which has only to report.
class Quantization : public Algorithm, public Savable {
 public:
  static constexpr const char* kName = "quantization";

  Quantization() = default;
  /// A checkpoint keeps `config`. `search` is what reconstruction and the choice of precisions
  /// report.
  Quantization(ConfigSection config, const Installation& installation, AlgorithmStatistics search);
  static std::shared_ptr<Algorithm> restore(const Restored& saved, const Network& net);

  Stage stage() const override { return Stage::kFull; }
  AlgorithmStatistics statistics() const override;
  Saved saved() const override;

 private:
  struct Installed {
    std::string name;
    std::shared_ptr<Quantizer> quantizer;
    bool is_weight = false;
    double snr_db = 0;
  };

  ConfigSection config_;
  std::vector<Installed> installed_;
  int64_t corrected_biases_ = 0;
  std::vector<AlgorithmStatistics::Row> in_float_;
  AlgorithmStatistics search_;
};

}  // namespace netfold::detail
