#include <netfold/compression/blockwise/detail/block_runner.h>
#include <netfold/compression/progress.h>
#include <netfold/compression/weight_compression/detail/calibration.h>
#include <netfold/compression/weight_compression/detail/float_product.h>
#include <netfold/compression/weight_compression/detail/linear_call.h>
#include <netfold/compression/weight_compression/detail/methods.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/hooks/call_hook.h>

namespace netfold::detail {
namespace {

/// Marks the inputs of one matrix for the block runner.
struct InputMarker : Hook {
  explicit InputMarker(const PackingTarget& target) : target(target) {}
  at::Tensor forward(const at::Tensor& /*tensor*/) override { return {}; }

  const PackingTarget& target;
  std::optional<InputMoments> moments;
  bool done = false;
};

/// The layers' own products take most of the time.
struct FastProduct : CallHook {
  at::Tensor rewrite(const c10::FunctionSchema& schema, std::span<c10::IValue> arguments) override {
    const LinearCall call(schema, arguments);
    if (!call.is_ordinary() || call.result_dtype() != call.weight().scalar_type() ||
        call.input().scalar_type() != call.weight().scalar_type()) {
      return {};
    }
    return call.completed(float_product(
        call.input(), takes_transposed(call.op()) ? call.weight().t() : call.weight()));
  }
};

}  // namespace

void gather_moments(const Network& net, std::span<const PackingTarget* const> targets,
                    const PackingSettings& settings, const Data& data,
                    c10::function_ref<void(const PackingTarget&, const InputMoments&)> seen) {
  constexpr int kLast = std::numeric_limits<int>::max();
  const Graph graph = net.graph();
  Network probe = net.fork();
  std::vector<std::shared_ptr<Hook>> markers;
  for (const PackingTarget* target : targets) {
    markers.push_back(std::make_shared<InputMarker>(*target));
    for (const auto& [node, port] : target->inputs) {
      probe.register_insertion_command(
          {InsertionPoint::operator_pre(graph[node].address, port), markers.back(), kLast});
    }
  }
  for (const Node& node : graph.nodes()) {
    const std::optional<Layer> layer = layer_of(graph, node);
    if (layer && !layer->is_convolution && std::ranges::none_of(node.ports, &Port::written)) {
      probe.register_insertion_command(
          {InsertionPoint::operator_pre(node.address, layer->input.port),
           std::make_shared<FastProduct>(), kLast});
    }
  }
  probe.commit();
  const BlockRunner runner(probe, markers, data, settings.samples, settings.cache);
  size_t blocks = runner.blocks().size();
  while (blocks > 0 && runner.hooks_in(blocks - 1).empty()) {
    --blocks;
  }
  const auto gather = [&](Hook& hook, const at::Tensor& x) {
    auto& marker = static_cast<InputMarker&>(hook);
    if (!marker.done && !marker.moments) {
      const int64_t columns = marker.target.matrix.size(1);
      marker.moments.emplace(columns,
                             moments_width(settings.method, marker.target.format, columns));
    }
    if (marker.moments) {
      marker.moments->add(x);
    }
    return x;
  };
  Progress progress("Packing weights", static_cast<int64_t>(blocks));
  BlockRunner::Stream stream = runner.start();
  for (size_t block = 0; block < blocks; ++block) {
    if (block + 1 < blocks) {
      stream = runner.advance(std::move(stream), gather);
    } else {
      for (size_t batch = 0; batch < runner.batches(); ++batch) {
        runner.observe(stream, batch, runner.hooks_in(block), gather);
      }
    }
    for (Hook* hook : runner.hooks_in(block)) {
      auto& marker = static_cast<InputMarker&>(*hook);
      std::optional<InputMoments> moments = std::exchange(marker.moments, std::nullopt);
      if (!moments) {
        continue;
      }
      moments->finish();
      if (!moments->squares().isfinite().all().item<bool>()) {
        throw Error("compress", "on the calibration data, " +
                                    graph[marker.target.inputs[0].node].address +
                                    " has inputs that are not finite, or too large to square.");
      }
      if (moments->count() > 0) {
        marker.done = true;
        seen(marker.target, *moments);
      }
    }
    progress.set(static_cast<int64_t>(block) + 1);
  }
}

}  // namespace netfold::detail
