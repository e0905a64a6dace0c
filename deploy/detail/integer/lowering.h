#pragma once

#include <netfold/compression/capture/detail/flat_program.h>
#include <netfold/deploy/detail/integer/workspace.h>

namespace netfold::detail::flat {

/// What the tasks of one run share.
struct Run {
  const at::Tensor& operator[](ValueId id) const { return tensors[static_cast<size_t>(id)]; }
  at::Tensor& operator[](ValueId id) { return tensors[static_cast<size_t>(id)]; }

  Sizes sizes;
  std::vector<at::Tensor> tensors;
  Workspace workspace;
};

/// One kernel, which stands for one step or for several.
struct Task {
  /// The last of those steps. The task computes its results.
  const Step* step;
  std::vector<ValueId> inputs;
  std::function<void(Run&)> run;
  /// The step that does the work.
  const Step* subject = step;
  /// Set if it computes in floating point: why it is not in integers.
  std::string in_float = {};
};

/// The tasks that compute the program's outputs, in order. They point into the program.
std::vector<Task> lower(const FlatProgram& program);

}  // namespace netfold::detail::flat
