#include <ATen/ops/full_like.h>
#include <ATen/ops/randint.h>
#include <ATen/ops/stack.h>
#include <c10/core/InferenceMode.h>
#include <netfold/compression/distributed/detail/ranks.h>
#include <netfold/compression/sparsity/detail/learned_mask.h>
#include <netfold/compression/sparsity/detail/rb_sparsity.h>
#include <netfold/compression/sparsity/detail/scheduled_sparsity.h>
#include <netfold/graph/detail/hash.h>
#include <netfold/runtime/suspend_tracing.h>

namespace netfold::detail {
namespace {

constexpr const char* kName = "rb_sparsity";

SparsitySettings read_settings(const ConfigSection& section) {
  return {section, SparsitySchedule::Kind::kExponential};
}

LearnedMask& learned(const MaskedLayers::Layer& layer) {
  return static_cast<LearnedMask&>(*layer.mask);
}

class RbSparsity : public ScheduledSparsity {
 public:
  /// With a `seed`, each step's noise follows from it, and so is the same on all ranks.
  RbSparsity(SparsitySettings settings, MaskedLayers layers, std::optional<int64_t> seed)
      : ScheduledSparsity(std::move(settings), std::move(layers)), seed_(seed) {}

  using ScheduledSparsity::resume;

  at::Tensor loss() override {
    // The distance from the level that costs 1.
    constexpr double kUnit = 0.05;
    if (learned(layers().front()).frozen()) {
      return {};
    }
    const SuspendTracing suspended;
    double total = 0;
    for (const auto& layer : layers()) {
      total += static_cast<double>(learned(layer).size());
    }
    std::vector<at::Tensor> shares;
    for (const auto& layer : layers()) {
      const LearnedMask& mask = learned(layer);
      const at::Tensor share =
          mask.count().div(settings().global ? total : static_cast<double>(mask.size()));
      shares.push_back(shares.empty() ? share : share.to(shares.front().device()));
    }
    const at::Tensor density = settings().global ? at::stack(shares).sum() : at::stack(shares);
    return density.sub(1 - level()).div(kUnit).square().mean();
  }

  Saved saved() const override {
    Saved saved = ScheduledSparsity::saved();
    saved.fields.add({"seed", seed_});
    return saved;
  }

 private:
  void begin_step(int64_t epoch, int64_t step) override {
    for (size_t i = 0; seed_ && i < layers().size(); ++i) {
      learned(layers()[i]).seed_noise(mix(*seed_, epoch, step, i));
    }
  }

  void freeze() override {
    std::ranges::for_each(layers(), [](const auto& layer) { learned(layer).freeze(); });
  }

  std::optional<int64_t> seed_;
};

class Builder : public AlgorithmBuilder {
 public:
  explicit Builder(const AlgorithmSetup& setup)
      : settings_(read_settings(setup.section)), reach_(setup.reach), shard_(setup.shard) {}

  std::string name() const override { return kName; }
  int priority() const override { return priority::kSparsity; }

  std::shared_ptr<Algorithm> build(Network& draft) override {
    constexpr double kKept = 0.99;
    const c10::InferenceMode trainable(false);
    MaskedLayers layers;
    for (const MaskableWeight& weight : maskable_weights(draft, reach_, kName)) {
      layers.install(
          draft, weight.name,
          std::make_shared<LearnedMask>(at::full_like(weight.tensor, std::log(kKept / (1 - kKept)),
                                                      at::kFloat, at::MemoryFormat::Contiguous)));
    }
    std::optional<int64_t> seed;
    if (Ranks& ranks = shard_.ranks(); !ranks.alone()) {
      seed = ranks.broadcast(
          "a seed", 0,
          at::randint(std::numeric_limits<int32_t>::max(), {}, at::kLong).item<int64_t>());
    }
    return std::make_shared<RbSparsity>(settings_, std::move(layers), seed);
  }

 private:
  SparsitySettings settings_;
  Reach reach_;
  Shard shard_;
};

}  // namespace

std::shared_ptr<AlgorithmBuilder> make_rb_sparsity(const AlgorithmSetup& setup) {
  return std::make_shared<Builder>(setup);
}

std::shared_ptr<Algorithm> restore_rb_sparsity(const Restored& saved, const Network& net) {
  auto algorithm = std::make_shared<RbSparsity>(
      read_settings(saved.config("config")), MaskedLayers::restore<LearnedMask>(saved, net),
      saved.has("seed") ? std::optional(saved.integer("seed")) : std::nullopt);
  algorithm->resume(saved);
  return algorithm;
}

}  // namespace netfold::detail
