#include <ATen/ops/ones_like.h>
#include <netfold/compression/sparsity/detail/magnitude_sparsity.h>
#include <netfold/compression/sparsity/detail/mask.h>
#include <netfold/compression/sparsity/schedule.h>
#include <netfold/compression/sparsity/selection.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/suspend_tracing.h>

#include <map>

namespace netfold::detail {
namespace {

constexpr const char* kName = "magnitude_sparsity";

struct Settings {
  ConfigSection section;
  SparsitySchedule schedule;
  WeightImportance importance;
  /// Ranks the weights of all layers together.
  bool global;
};

Settings read_settings(const ConfigSection& section) {
  const ConfigSection params = section.child("params");
  section.allow(AlgorithmSetup::keys({"params", "initializer"}), SparsitySchedule::keys());
  AlgorithmSetup::initializer(section);
  params.allow({"weight_importance", "sparsity_level_setting_mode"},
               SparsitySchedule::params_keys());
  return {section, SparsitySchedule(section),
          params.choice(
              "weight_importance", WeightImportance::kNormedAbs,
              {{"abs", WeightImportance::kAbs}, {"normed_abs", WeightImportance::kNormedAbs}}),
          params.choice("sparsity_level_setting_mode", true, {{"global", true}, {"local", false}})};
}

/// The parameters that some operator takes as its weight, and that no ignored operator does.
std::vector<WeightId> sparsifiable(const Network& net, const Reach& reach) {
  const auto tree = net.modules();
  const Graph graph = net.graph();
  std::map<WeightId, bool> allowed;
  for (const Node& node : graph.nodes()) {
    for (const Port& port : node.ports) {
      if (node.runs_in_eval && port.channel_axis && port.floating &&
          tree->weights()[port.weight].is_parameter &&
          tree->weights()[port.weight].tensor.dim() > 1) {
        allowed.try_emplace(port.weight, true).first->second &= reach.includes(node);
      }
    }
  }
  std::vector<WeightId> weights;
  for (const auto& [weight, included] : allowed) {
    if (included && tree->weights()[weight].tensor.numel() > 0) {
      weights.push_back(weight);
    }
  }
  return weights;
}

class MagnitudeSparsity : public Algorithm, public Savable {
 public:
  struct Layer {
    std::string name;
    std::shared_ptr<Mask> mask;
  };

  MagnitudeSparsity(Settings settings, std::shared_ptr<Model> model, std::vector<Layer> layers)
      : settings_(std::move(settings)), model_(std::move(model)), layers_(std::move(layers)) {
    select(settings_.schedule.level(0));
  }

  MagnitudeSparsity(const Restored& saved, const Network& net)
      : settings_(read_settings(saved.config("config"))),
        model_(net.model()),
        epoch_(saved.integer("epoch", {.min = -1})),
        steps_(saved.integer("steps", {.min = 0})),
        level_(saved.number("level", {.min = 0, .max = 1})) {
    for (const Restored& layer : saved.children("layers")) {
      layers_.push_back({layer.string("weight"), layer.hook<Mask>("mask")});
    }
  }

  Saved saved() const override {
    std::vector<Fields> layers;
    for (const auto& [name, mask] : layers_) {
      layers.push_back({{"weight", name}, {"mask", mask}});
    }
    return {kName,
            {{"config", settings_.section},
             {"layers", layers},
             {"epoch", epoch_},
             {"steps", steps_},
             {"level", level_}}};
  }

  void epoch_step() override {
    if (!settings_.schedule.frozen(epoch_ + 1)) {
      select(settings_.schedule.level(epoch_ + 1));
    }
    ++epoch_;
    steps_ = 0;
  }

  void step() override {
    const int64_t epoch = std::max<int64_t>(epoch_, 0);
    if (settings_.schedule.updates_per_step() && !settings_.schedule.frozen(epoch)) {
      select(settings_.schedule.level(epoch, steps_));
    }
    ++steps_;
  }

  Stage stage() const override {
    constexpr double kRounding = 1e-9;
    if (level_ == 0) {
      return Stage::kUncompressed;
    }
    const bool done = std::abs(level_ - settings_.schedule.target()) < kRounding ||
                      settings_.schedule.frozen(epoch_);
    return done ? Stage::kFull : Stage::kPartial;
  }

  AlgorithmStatistics statistics() const override {
    const SuspendTracing suspended;
    AlgorithmStatistics statistics{kName};
    double total = 0;
    double removed = 0;
    for (const auto& [name, mask] : layers_) {
      const auto size = static_cast<double>(mask->mask().numel());
      const double zeros = size - static_cast<double>(mask->kept());
      statistics.tables["weights"].push_back({name, {{"size", size}, {"sparsity", zeros / size}}});
      total += size;
      removed += zeros;
    }
    statistics.values = {
        {"level", level_}, {"sparsity", removed / total}, {"target", settings_.schedule.target()}};
    return statistics;
  }

 private:
  void select(double level) {
    const SuspendTracing suspended;
    const at::NoGradGuard no_grad;
    // The model may hold other tensors by now, after a move or a load.
    const ModuleTree tree = model_->describe({});
    std::vector<at::Tensor> weights;
    for (const Layer& layer : layers_) {
      const WeightId id = tree.find_weight(layer.name);
      if (id == kNoWeight) {
        throw Error(kName, "the model no longer has the parameter \"" + layer.name + "\".");
      }
      weights.push_back(tree.weights()[id].tensor);
    }
    std::vector<at::Tensor> masks;
    if (settings_.global) {
      masks = magnitude_masks(weights, level, settings_.importance);
    }
    for (size_t i = masks.size(); i < weights.size(); ++i) {
      masks.push_back(magnitude_masks(weights[i], level, settings_.importance)[0]);
    }
    for (size_t i = 0; i < masks.size(); ++i) {
      layers_[i].mask->mask().copy_(masks[i]);
    }
    level_ = level;
  }

  Settings settings_;
  std::shared_ptr<Model> model_;
  std::vector<Layer> layers_;
  /// -1 until the first epoch_step.
  int64_t epoch_ = -1;
  int64_t steps_ = 0;
  double level_ = 0;
};

class Builder : public AlgorithmBuilder {
 public:
  explicit Builder(const AlgorithmSetup& setup)
      : settings_(read_settings(setup.section)), reach_(setup.reach) {}

  std::string name() const override { return kName; }
  int priority() const override { return priority::kSparsity; }

  std::shared_ptr<Algorithm> build(Network& draft) override {
    const auto tree = draft.modules();
    std::vector<MagnitudeSparsity::Layer> layers;
    for (const WeightId id : sparsifiable(draft, reach_)) {
      const WeightInfo& weight = tree->weights()[id];
      const auto mask = std::make_shared<Mask>(at::ones_like(weight.tensor, at::kBool));
      draft.register_insertion_command(
          {InsertionPoint::weight(weight.name), mask, priority(), "mask"});
      layers.push_back({weight.name, mask});
    }
    if (layers.empty()) {
      throw Error("compress",
                  "magnitude_sparsity finds no weight of a convolution, product, "
                  "embedding or recurrent layer outside the ignored scopes.");
    }
    return std::make_shared<MagnitudeSparsity>(settings_, draft.model(), std::move(layers));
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
  return std::make_shared<MagnitudeSparsity>(saved, net);
}

}  // namespace netfold::detail
