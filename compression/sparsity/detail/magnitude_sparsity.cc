#include <ATen/ops/ones_like.h>
#include <c10/core/InferenceMode.h>
#include <netfold/compression/detail/model_link.h>
#include <netfold/compression/sparsity/detail/device_selection.h>
#include <netfold/compression/sparsity/detail/magnitude_sparsity.h>
#include <netfold/compression/sparsity/detail/scheduled_sparsity.h>
#include <netfold/compression/sparsity/selection.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/released_weights.h>
#include <netfold/runtime/suspend_tracing.h>

namespace netfold::detail {
namespace {

constexpr const char* kName = "magnitude_sparsity";
constexpr double kHalf = 0.5;

struct Settings : SparsitySettings {
  explicit Settings(const ConfigSection& section)
      : SparsitySettings(section, SparsitySchedule::Kind::kPolynomial,
                         {"weight_importance", "pattern"},
                         section.child("params").has("pattern") ? kHalf : 0) {
    const ConfigSection params = section.child("params");
    importance = params.choice(
        "weight_importance", WeightImportance::kNormedAbs,
        {{"abs", WeightImportance::kAbs}, {"normed_abs", WeightImportance::kNormedAbs}});
    two_of_four = params.choice("pattern", false, {{"2:4", true}});
    if (schedule.kind() == SparsitySchedule::Kind::kAdaptive) {
      params.fail("schedule", "is \"adaptive\", which only rb_sparsity has");
    }
    if (two_of_four && (schedule.target() != kHalf || schedule.highest() > kHalf)) {
      params.fail("pattern", "needs a target of 0.5, and no level above that");
    }
  }

  WeightImportance importance;
  bool two_of_four;
};

/// Under the 2:4 pattern, each layer's input axis and the weights that it does not fit.
struct Groups {
  std::vector<int64_t> axes;
  std::vector<AlgorithmStatistics::Row> dense;
};

class MagnitudeSparsity : public ScheduledSparsity {
 public:
  MagnitudeSparsity(const Settings& settings, MaskedLayers layers, Groups pattern, ModelLink model)
      : ScheduledSparsity(settings, std::move(layers)),
        importance_(settings.importance),
        pattern_(std::move(pattern)),
        model_(std::move(model)) {}

  using ScheduledSparsity::resume;
  void start() { choose_masks(current_weights(), level(), false); }

  AlgorithmStatistics statistics() const override {
    AlgorithmStatistics statistics = ScheduledSparsity::statistics();
    if (!pattern_.axes.empty()) {
      statistics.tables["dense"] = pattern_.dense;
    }
    return statistics;
  }

  Saved saved() const override {
    Saved saved = ScheduledSparsity::saved();
    saved.fields.add({"axes", pattern_.axes}).add({"dense", pattern_.dense});
    return saved;
  }

 private:
  void follow(double level) override {
    const SuspendTracing suspended;
    // Released weights are packed, which has fixed their masks.
    if (const auto weights = current_weights(); std::ranges::none_of(weights, is_released)) {
      choose_masks(weights, level, settings().schedule.updates_per_step());
    }
  }

  /// A training step must not wait for an accelerator.
  void choose_masks(const std::vector<at::Tensor>& weights, double level, bool in_step) {
    const SuspendTracing suspended;
    const at::NoGradGuard no_grad;

    const bool on_device = in_step && !weights[0].is_cpu();
    const auto select = on_device ? &magnitude_masks_on_device : &magnitude_masks;
    const auto select_pattern = on_device ? &two_of_four_mask_on_device : &two_of_four_mask;
    std::vector<at::Tensor> spared;
    for (size_t i = 0; i < pattern_.axes.size(); ++i) {
      spared.push_back(select_pattern(weights[i], pattern_.axes[i]));
    }
    std::vector<at::Tensor> masks;
    if (!spared.empty() && level >= kHalf) {
      masks = spared;
    } else if (settings().global) {
      masks = select(weights, level, importance_, spared);
    }
    for (size_t i = masks.size(); i < weights.size(); ++i) {
      masks.push_back(select(weights[i], level, importance_,
                             spared.empty() ? at::TensorList() : at::TensorList(spared[i]))[0]);
    }
    for (size_t i = 0; i < masks.size(); ++i) {
      layers()[i].mask->mask().copy_(masks[i]);
    }
  }

  /// The model may hold other tensors by now, after a move or a load.
  std::vector<at::Tensor> current_weights() const {
    const ModuleTree tree = model_.describe();
    std::vector<at::Tensor> weights;
    for (const auto& [name, mask] : layers()) {
      const WeightId id = tree.find_weight(name);
      if (id == kNoWeight) {
        throw Error(kName, "the model no longer has the parameter \"" + name + "\".");
      }
      weights.push_back(tree.weights()[id].tensor);
    }
    return weights;
  }

  WeightImportance importance_;
  Groups pattern_;
  ModelLink model_;
};

class Builder : public AlgorithmBuilder {
 public:
  explicit Builder(const AlgorithmSetup& setup) : settings_(setup.section), reach_(setup.reach) {}

  std::string name() const override { return kName; }
  int priority() const override { return priority::kSparsity; }

  std::shared_ptr<Algorithm> build(Network& draft) override {
    const c10::InferenceMode trainable(false);
    MaskedLayers layers;
    Groups pattern;
    for (const auto& [name, tensor, axis] : maskable_weights(draft, reach_, kName)) {
      if (settings_.two_of_four && (!axis || tensor.size(*axis) % 4 != 0)) {
        pattern.dense.push_back(
            {name, {}, axis ? "its inputs are no multiple of 4" : "it has no axis of inputs"});
        continue;
      }
      if (settings_.two_of_four) {
        pattern.axes.push_back(*axis);
      }
      layers.install(draft, name, std::make_shared<Mask>(at::ones_like(tensor, at::kBool)));
    }
    if (layers.all().empty()) {
      throw Error("compress", "the 2:4 pattern finds no layer whose inputs are a multiple of 4.");
    }
    auto algorithm = std::make_shared<MagnitudeSparsity>(settings_, std::move(layers),
                                                         std::move(pattern), draft.model());
    algorithm->start();
    return algorithm;
  }

 private:
  Settings settings_;
  Reach reach_;
};

}  // namespace

std::shared_ptr<AlgorithmBuilder> make_magnitude_sparsity(const AlgorithmSetup& setup) {
  return std::make_shared<Builder>(setup);
}

std::shared_ptr<Algorithm> restore_magnitude_sparsity(const Restored& saved, const Network& net) {
  const Settings settings(saved.config("config"));
  MaskedLayers layers = MaskedLayers::restore<Mask>(saved, net);
  Groups pattern{saved.integers("axes"), saved.rows("dense")};
  if (pattern.axes.size() != (settings.two_of_four ? layers.all().size() : 0)) {
    saved.fail("axes", "must have an entry for each layer of a pattern");
  }
  auto algorithm = std::make_shared<MagnitudeSparsity>(settings, std::move(layers),
                                                       std::move(pattern), net.model());
  algorithm->resume(saved);
  return algorithm;
}

}  // namespace netfold::detail
