#pragma once

#include <netfold/compression/detail/algorithm_setup.h>
#include <netfold/compression/sparsity/detail/mask.h>

namespace netfold::detail {

/// A parameter that can be masked.
struct MaskableWeight {
  std::string name;
  at::Tensor tensor;
  /// The axis that its operator sums over. Unset for a table, and where views hide it.
  std::optional<int64_t> input_axis;
};

/// The parameters that some operator takes as its weight, and that no ignored operator does. Throws
/// an Error that names `algorithm` if there is none.
std::vector<MaskableWeight> maskable_weights(const Network& net, const Reach& reach,
                                             const std::string& algorithm);

/// The weights that one algorithm masks.
class MaskedLayers {
 public:
  /// The name of every sparsity hook at its point.
  static constexpr const char* kHookName = "mask";

  struct Layer {
    std::string name;
    std::shared_ptr<WeightMask> mask;
  };

  MaskedLayers() = default;
  /// Takes only masks of the type `T` that fit their weights in `net`.
  template <typename T>
  static MaskedLayers restore(const Restored& saved, const Network& net) {
    MaskedLayers layers;
    for (const Restored& layer : saved.children("layers")) {
      layers.layers_.push_back({layer.string("weight"), layer.hook<T>("mask")});
    }
    layers.check(saved, net);
    return layers;
  }
  Fields::Field saved() const;

  void install(Network& draft, const std::string& weight, std::shared_ptr<WeightMask> mask);
  const std::vector<Layer>& all() const { return layers_; }

  /// The share of all their entries that is removed.
  double sparsity() const;
  AlgorithmStatistics statistics(const std::string& algorithm) const;

 private:
  void check(const Restored& saved, const Network& net) const;

  std::vector<Layer> layers_;
};

}  // namespace netfold::detail
