#include <c10/core/InferenceMode.h>
#include <netfold/compression/sparsity/detail/const_sparsity.h>
#include <netfold/compression/sparsity/detail/layers.h>

namespace netfold::detail {
namespace {

constexpr const char* kName = "const_sparsity";

class ConstSparsity : public Algorithm, public Savable {
 public:
  ConstSparsity(ConfigSection section, MaskedLayers layers)
      : section_(std::move(section)), layers_(std::move(layers)) {}

  Stage stage() const override { return Stage::kFull; }
  AlgorithmStatistics statistics() const override { return layers_.statistics(kName); }
  Saved saved() const override { return {kName, {{"config", section_}, layers_.saved()}}; }

 private:
  ConfigSection section_;
  MaskedLayers layers_;
};

/// Removes the weight's sparsity hook, and gives its mask; or else where the weight is not zero.
at::Tensor take_mask(const Network& draft, const MaskableWeight& weight) {
  const InsertionPoint point = InsertionPoint::weight(weight.name);
  for (const InsertionCommand& command : draft.hooks().list(point)) {
    const auto* earlier = dynamic_cast<const WeightMask*>(command.hook.get());
    if (earlier != nullptr && command.name == MaskedLayers::kHookName) {
      draft.hooks().remove(point, command.name);
      return earlier->mask().clone();
    }
  }
  return weight.tensor.ne(0);
}

class Builder : public AlgorithmBuilder {
 public:
  explicit Builder(const AlgorithmSetup& setup) : section_(setup.section), reach_(setup.reach) {
    section_.allow(AlgorithmSetup::keys({"initializer"}));
    AlgorithmSetup::initializer(section_);
  }

  std::string name() const override { return kName; }
  int priority() const override { return priority::kSparsity; }

  std::shared_ptr<Algorithm> build(Network& draft) override {
    const c10::InferenceMode trainable(false);
    MaskedLayers layers;
    for (const MaskableWeight& weight : maskable_weights(draft, reach_, kName)) {
      layers.install(draft, weight.name, std::make_shared<Mask>(take_mask(draft, weight)));
    }
    return std::make_shared<ConstSparsity>(section_, std::move(layers));
  }

 private:
  ConfigSection section_;
  Reach reach_;
};

}  // namespace

std::shared_ptr<AlgorithmBuilder> make_const_sparsity(const AlgorithmSetup& setup) {
  return std::make_shared<Builder>(setup);
}

std::shared_ptr<Algorithm> restore_const_sparsity(const Restored& saved, const Network& net) {
  return std::make_shared<ConstSparsity>(saved.config("config"),
                                         MaskedLayers::restore<Mask>(saved, net));
}

}  // namespace netfold::detail
