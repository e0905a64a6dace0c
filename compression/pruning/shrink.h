#pragma once

#include <netfold/runtime/network.h>

namespace netfold {

/// Channels that shrink could not take out, and that the new network masks as the old one did.
struct MaskedGroup {
  /// The addresses of the layers that make them.
  std::vector<std::string> layers;
  std::string reason;

  /// Both, as a sentence.
  std::string str() const;
};

struct ShrinkOptions {
  /// Called for each such group. By default, there is a warning.
  std::function<void(const MaskedGroup&)> on_masked;
};

namespace detail {
Network shrink_network(const Network& net, const ShrinkOptions& options);
}

/// A new network, with weights and hooks of its own, from which the channels that `filter_pruning`
/// has masked are gone. Sizes that the model's code passes are corrected at the operator, and the
/// result is checked against `net` on every recorded example. `net` stays as it is.
///
/// For a torch::nn or TorchScript model, the two networks share the modules and so their mode, and
/// the smaller weights are those of `shrunk->parameters()`.
template <std::derived_from<Network> Net>
Net shrink(const Net& net, const ShrinkOptions& options = {}) {
  Net shrunk = net;
  static_cast<Network&>(shrunk) = detail::shrink_network(net, options);
  return shrunk;
}

}  // namespace netfold
