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
  /// For each input of a specialized program: it holds only for those very values.
  std::vector<bool> pinned = {};
};

/// The step that stands for an open hook. Its arguments are the tensor and the hook's index.
inline constexpr const char* kOpenHook = "netfold::open_hook";

struct RecordOptions {
  /// These hooks do not run, and become kOpenHook steps.
  std::span<const std::shared_ptr<Hook>> open = {};
  /// The program is for calibration. It stays on the model's device, and where the model branches
  /// on a value or makes a shape of it, it keeps what happened for this example.
  bool specialized = false;
};

/// The example's tensors: those of its arguments, and then of its keywords in alphabetical order.
std::vector<at::Tensor> tensors_of(Example example);

/// Runs the network in eval mode, and leaves the model as it was. What a flat program cannot stand
/// for is an Error from `function`.
Recording record(const Network& net, const Example& example, std::string_view function,
                 const RecordOptions& options = {});
/// The same, but `net` first records the example if its hooks cannot be placed on that path.
Recording record_path(Network& net, const Example& example, std::string_view function,
                      const RecordOptions& options = {});

}  // namespace netfold::detail::flat
