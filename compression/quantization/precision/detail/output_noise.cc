#include <netfold/compression/detail/read_samples.h>
#include <netfold/compression/quantization/precision/detail/output_noise.h>
#include <netfold/graph/error.h>

namespace netfold::detail {
namespace {

using Outputs = std::map<NodeId, at::Tensor>;

/// A fork of a network that shows its outputs.
class Listener {
 public:
  explicit Listener(const Network& net) : probe_(net.fork()) {
    const Graph graph = net.graph();
    for (const Node& node : graph.nodes()) {
      if (node.metatype == Metatype::kOutput && node.runs_in_eval && node.ports[0].floating) {
        const auto keep = [this, id = node.id](const at::Tensor& x) {
          heard_[id] = x.to(at::kFloat).nan_to_num(std::nullopt, 0, 0);
        };
        probe_.register_insertion_command(
            {InsertionPoint::operator_pre(node.address, 0), keep, std::numeric_limits<int>::max()});
      }
    }
    probe_.commit();
  }

  Outputs run(const Example& example) {
    try {
      probe_.dry_run(example);
    } catch (const UnrecordedPath&) {
      heard_.clear();
    }
    return std::exchange(heard_, {});
  }

 private:
  Network probe_;
  Outputs heard_;
};

}  // namespace

OutputNoise::OutputNoise(const Network& net, const Data& data, int64_t samples) {
  Listener listener(net);
  read_samples(data, samples, "Reading", [&](const Example& example, int64_t /*first*/) {
    examples_.push_back(net.model()->copy(example));
    expected_.push_back(listener.run(example));
  });
  if (std::ranges::all_of(expected_, &Outputs::empty)) {
    throw Error(
        "compress",
        "accuracy_aware ranks layers by the model's floating-point outputs, and sees none.");
  }
}

double OutputNoise::of(const Network& fork) const {
  Listener listener(fork);
  std::map<NodeId, std::pair<double, double>> sums;
  for (size_t i = 0; i < examples_.size(); ++i) {
    Outputs given = listener.run(examples_[i]);
    for (const auto& [id, expected] : expected_[i]) {
      const at::Tensor& output = given[id];
      const bool comparable = output.defined() && output.sizes() == expected.sizes();
      auto& [signal, noise] = sums[id];
      signal += expected.square().sum(at::kDouble).item<double>();
      noise +=
          (comparable ? expected.sub(output) : expected).square().sum(at::kDouble).item<double>();
    }
  }
  double total = 0;
  for (const auto& [id, sum] : sums) {
    total += sum.first > 0 && std::isfinite(sum.first) ? sum.second / sum.first : 0;
  }
  return total / static_cast<double>(sums.size());
}

}  // namespace netfold::detail
