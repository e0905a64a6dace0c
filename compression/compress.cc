#include <c10/util/ScopeExit.h>
#include <netfold/compression/adaptation/detail/batch_norm_adaptation.h>
#include <netfold/compression/checkpoint/detail/saved_model.h>
#include <netfold/compression/compress.h>
#include <netfold/compression/distillation/detail/knowledge_distillation.h>
#include <netfold/compression/distributed/detail/agreement.h>
#include <netfold/compression/pruning/detail/filter_pruning.h>
#include <netfold/compression/quantization/detail/builder.h>
#include <netfold/compression/sparsity/detail/const_sparsity.h>
#include <netfold/compression/sparsity/detail/magnitude_sparsity.h>
#include <netfold/compression/sparsity/detail/rb_sparsity.h>
#include <netfold/compression/weight_compression/detail/weight_compression.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/tracer.h>

#include <numeric>

namespace netfold {
namespace {

/// The user's metric runs `net` itself, which therefore borrows the fork's hooks meanwhile.
double evaluate(const Network& net, const Network& fork, const Metric& metric) {
  const auto publish = [&](const std::shared_ptr<const detail::Snapshot>& snapshot) {
    net.tracer()->update([&](detail::Snapshot& next) { next = *snapshot; });
  };
  const auto restore = c10::make_scope_exit(
      [&, own = net.tracer()->snapshot(), restore_modes = net.model()->save_state()] {
        publish(own);
        restore_modes();
      });
  publish(fork.tracer()->snapshot());
  net.model()->train(false);
  const at::NoGradGuard no_grad;
  return metric();
}

std::vector<std::shared_ptr<AlgorithmBuilder>> make_builders(const Network& net,
                                                             const Config& config,
                                                             const detail::Shard& shard,
                                                             const Metric& metric) {
  const Data data = shard.whole();
  std::function<double(const Network&)> mean_metric;
  if (metric) {
    mean_metric = [&net, shard, metric](const Network& fork) {
      const std::vector<double> all = shard.ranks().gather("metric", evaluate(net, fork, metric));
      return std::accumulate(all.begin(), all.end(), 0.0) / static_cast<double>(all.size());
    };
  }
  using MakeBuilder = std::shared_ptr<AlgorithmBuilder> (*)(const detail::AlgorithmSetup&);
  const detail::Reach reach = detail::Reach()
                                  .narrowed(net.scope_filter(), net)
                                  .narrowed({config.ignored_scopes(), config.target_scopes()}, net);
  std::vector<std::shared_ptr<AlgorithmBuilder>> builders;
  for (const ConfigSection& section : config.algorithms()) {
    if (section.string("algorithm", "") == "binarization") {
      section.fail("algorithm",
                   "is \"binarization\", which is not supported. The nearest is \"quantization\" "
                   "with 2 bits");
    }
    const auto make = section.choice<MakeBuilder>(
        "algorithm", nullptr,
        {{"quantization", &detail::make_quantization},
         {"weight_compression", &detail::make_weight_compression},
         {"filter_pruning", &detail::make_filter_pruning},
         {"magnitude_sparsity", &detail::make_magnitude_sparsity},
         {"rb_sparsity", &detail::make_rb_sparsity},
         {"const_sparsity", &detail::make_const_sparsity},
         {"knowledge_distillation", &detail::make_knowledge_distillation}});
    builders.push_back(
        make({section, net, reach.narrowed(section, net), data, shard, mean_metric}));
  }
  if (auto adaptation = detail::make_batch_norm_adaptation(config, shard)) {
    builders.push_back(std::move(adaptation));
  }
  return builders;
}

}  // namespace

Controller compress(Network& net, const Config& config, const Data& data,
                    const ProcessGroup& group) {
  return compress(net, config, data, Metric(), group);
}

Controller compress(Network& net, const Config& config, const Data& data, const Metric& metric,
                    const ProcessGroup& group) {
  const auto ranks = std::make_shared<detail::Ranks>(group, detail::device_of(*net.model()));
  try {
    if (!ranks->alone()) {
      detail::require_same_start(*ranks, net, config);
    }
    for (auto& builder : make_builders(net, config, {data, ranks}, metric)) {
      net.register_algorithm(std::move(builder));
    }
    if (!ranks->alone()) {
      net.register_algorithm(detail::make_agreement(ranks, net));
    }
    return net.commit();
  } catch (const std::exception& error) {
    ranks->fail(error);
    throw;
  }
}

Example make_example(const Config& config, at::Device device) {
  if (config.input_infos().empty()) {
    throw Error("make_example", "the configuration has no input_info.");
  }
  return make_example(config.input_infos(), device);
}

}  // namespace netfold
