#include <ATen/ops/full_like.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <c10/core/InferenceMode.h>
#include <netfold/compression/sparsity/detail/learned_mask.h>
#include <netfold/compression/sparsity/detail/rb_sparsity.h>
#include <netfold/compression/sparsity/detail/scheduled_sparsity.h>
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
  RbSparsity(SparsitySettings settings, MaskedLayers layers)
      : ScheduledSparsity(std::move(settings), std::move(layers)) {}

  using ScheduledSparsity::resume;

  at::Tensor loss() override {
    // The distance from the level that costs 1.
    constexpr double kUnit = 0.05;
    if (learned(layers().front()).frozen()) {
      return {};
    }
    const SuspendTracing suspended;
    std::vector<at::Tensor> counts;
    std::vector<float> sizes;
    for (const auto& layer : layers()) {
      const at::Tensor count = learned(layer).count();
      counts.push_back(counts.empty() ? count : count.to(counts.front().device()));
      sizes.push_back(static_cast<float>(learned(layer).size()));
    }
    const at::Tensor kept = at::stack(counts);
    const at::Tensor all = at::tensor(sizes).to(kept.device());
    const at::Tensor density = settings().global ? kept.sum().div(all.sum()) : kept.div(all);
    return density.sub(1 - level()).div(kUnit).square().mean();
  }

 private:
  void freeze() override {
    std::ranges::for_each(layers(), [](const auto& layer) { learned(layer).freeze(); });
  }
};

class Builder : public AlgorithmBuilder {
 public:
  explicit Builder(const AlgorithmSetup& setup)
      : settings_(read_settings(setup.section)), reach_(setup.reach) {}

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
    return std::make_shared<RbSparsity>(settings_, std::move(layers));
  }

 private:
  SparsitySettings settings_;
  Reach reach_;
};

}  // namespace

std::shared_ptr<AlgorithmBuilder> make_rb_sparsity(const AlgorithmSetup& setup) {
  return std::make_shared<Builder>(setup);
}

std::shared_ptr<Algorithm> restore_rb_sparsity(const Restored& saved, const Network& net) {
  auto algorithm = std::make_shared<RbSparsity>(read_settings(saved.config("config")),
                                                MaskedLayers::restore<LearnedMask>(saved, net));
  algorithm->resume(saved);
  return algorithm;
}

}  // namespace netfold::detail
