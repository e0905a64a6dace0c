#pragma once

#include <netfold/compression/quantization/detail/installation.h>

namespace netfold::detail {

/// The precisions that a network's layers can take. Layers whose quantizers meet at a node or on a
/// tensor change together, as one **unit**. Rung 0 is the configuration's own precision, the next
/// ones are the goal's widths, and the last is float.
class Ladder {
 public:
  /// A rung for each unit.
  using Choice = std::vector<size_t>;

  Ladder(const Network& net, const QuantizationSettings& settings, std::vector<int> bits,
         Calibration seen);

  size_t units() const { return units_.size(); }
  size_t float_rung() const { return bits_.size() + 1; }
  /// Whether the unit's quantizers differ between this rung and the one below.
  bool differs(size_t unit, size_t rung) const;
  /// The address of its first layer.
  const std::string& name(size_t unit) const { return units_[unit].name; }
  /// Its narrowest quantizer's; nothing in float.
  std::optional<int> bits(size_t unit, size_t rung) const;

  /// A fork of the network with those precisions.
  Network network(const Choice& choice) const;
  /// What gives that network's hooks.
  Calibration calibration(const Choice& choice) const;

 private:
  struct Unit {
    std::string name;
    /// Places in Installation::parts.
    std::vector<size_t> parts;
    int bits = 8;
  };

  Network net_;
  std::vector<int> bits_;
  Calibration seen_;
  std::vector<Unit> units_;
  /// For each rung below float.
  std::vector<Installation> rungs_;
};

}  // namespace netfold::detail
