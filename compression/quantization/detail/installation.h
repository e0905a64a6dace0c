#pragma once

#include <netfold/compression/quantization/detail/calibration.h>
#include <netfold/compression/quantization/detail/fitting.h>

namespace netfold::detail {

/// The hooks that a calibration leads to, not yet in any network.
struct Installation {
  /// One quantizer, with the other hooks that serve it.
  struct Part {
    void queue_on(Network& net) const;

    /// Its first port, as `address:port`.
    std::string name;
    bool is_weight = false;
    Fitted fitted;
    std::vector<InsertionCommand> commands = {};
    /// See WeightObserver::weights.
    std::vector<at::Tensor> weights = {};
  };

  /// One for each of the calibration's activations, and then for each of its weights.
  std::vector<Part> parts;
  int64_t corrected_biases = 0;
  /// The weighted operators that stay in float, each with the reason.
  std::vector<AlgorithmStatistics::Row> in_float;
};

Installation plan_installation(const Network& net, const QuantizationSettings& settings,
                               const Calibration& seen);

}  // namespace netfold::detail
