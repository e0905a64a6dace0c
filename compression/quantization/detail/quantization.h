#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/quantization/detail/fitting.h>

namespace netfold::detail {

/// The running side of the algorithm `quantization`, which has only to report.
class Quantization : public Algorithm, public Savable {
 public:
  static constexpr const char* kName = "quantization";

  Quantization() = default;
  static std::shared_ptr<Algorithm> restore(const Restored& saved, const Network& net);

  /// `name` is its first port, as `address:port`.
  void add(std::string name, const Fitted& fitted, bool is_weight);
  void add_corrected_bias() { ++corrected_biases_; }
  void add_float(std::string address, std::string reason);
  /// A checkpoint keeps it.
  void set_config(ConfigSection section) { config_ = std::move(section); }
  bool empty() const { return installed_.empty(); }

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
};

}  // namespace netfold::detail
