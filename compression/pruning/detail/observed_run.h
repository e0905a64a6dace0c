#pragma once

#include <netfold/runtime/detail/call_observer.h>
#include <netfold/runtime/network.h>

namespace netfold::detail {

struct RunOptions {
  bool training = false;
  /// Without the hooks.
  bool bare = false;
  /// Inputs that hold one sample are given twice, for models that cannot train on one.
  bool doubled = false;
  bool gradients = false;
};

/// Watches dry runs, and keeps the outputs of the last.
class RunObserver : public CallObserver {
 public:
  void run(const Network& net, const Example& example, const RunOptions& options);

  at::Tensor input(const at::Tensor& tensor) override;
  void output(const at::Tensor& tensor) override { outputs_.push_back(tensor); }

  const RunOptions& options() const { return options_; }
  const std::vector<at::Tensor>& outputs() const { return outputs_; }

 private:
  RunOptions options_;
  std::vector<at::Tensor> outputs_;
};

/// The edge whose channels a cast, dropout or stochastic depth passes on; null for any other node.
const Edge* passed_on(const Graph& graph, const Node& node);

/// Records train mode if that is still missing and the model can run in it. Returns true if
/// channels may then flow in other ways than in eval mode.
bool training_differs(const Network& net);

}  // namespace netfold::detail
