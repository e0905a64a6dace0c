#pragma once

#include <netfold/runtime/forward.h>
#include <netfold/runtime/hooks/hook.h>

namespace netfold {

/// A hook on a whole call of the network. Install it at the root's `module_pre` point. Dry runs,
/// methods and submodules do not reach it.
class ForwardHook : public Hook {
 public:
  /// Calls the model on copies of the same arguments, as a dry run, with other hooks in place of
  /// the network's. They run in the order of the list.
  using Rerun = std::function<Outputs(std::vector<InsertionCommand> hooks)>;

  /// Runs before the model does. The result, unless it is null, is given the forward's outputs.
  virtual OutputListener before_forward(const Rerun& rerun) = 0;

  at::Tensor forward(const at::Tensor& /*tensor*/) final { return {}; }
};

}  // namespace netfold
