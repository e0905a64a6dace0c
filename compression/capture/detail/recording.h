#pragma once

#include <netfold/compression/capture/detail/flat_program.h>
#include <netfold/runtime/network.h>

namespace netfold::detail::flat {

/// One run of a network. Every size in its program is fixed.
struct Recording {
  FlatProgram program;
  /// What the network itself was given and gave.
  std::vector<at::Tensor> inputs;
  std::vector<at::Tensor> outputs;
};

/// The example's tensors: those of its arguments, and then of its keywords in alphabetical order.
std::vector<at::Tensor> tensors_of(Example example);

/// Runs the network in eval mode, and leaves the model as it was. What a flat program cannot stand
/// for is an Error from `function`.
Recording record(const Network& net, const Example& example, std::string_view function);

}  // namespace netfold::detail::flat
