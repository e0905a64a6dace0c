#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace netfold {

namespace detail {
class Activation;
class Tracer;
struct Session;
}  // namespace detail

/// The tensors that a forward returns, each under the name of its place in the result.
using Outputs = std::vector<std::pair<std::string, at::Tensor>>;
using OutputListener = std::function<void(const Outputs&)>;

struct ForwardOptions {
  /// The model is in train mode.
  bool training = false;
  /// It runs a method or a submodule, and not the model's forward.
  bool partial = false;
  /// Called when the forward has finished.
  OutputListener on_outputs = nullptr;
};

/// One traced call of a model on this thread; front ends use it, and users need not. Pass every
/// input through input() before the call, every output through output() after it, then finish().
class Forward {
 public:
  Forward(detail::Session& session, ForwardOptions options);
  /// A forward that only follows the graph.
  Forward(std::shared_ptr<detail::Tracer> tracer, ForwardOptions options);
  Forward(const Forward&) = delete;
  Forward& operator=(const Forward&) = delete;
  ~Forward();

  /// `name` tells the inputs, or the outputs, apart from one call to the next.
  at::Tensor input(std::string_view name, const at::Tensor& tensor);
  at::Tensor output(std::string_view name, const at::Tensor& tensor);
  /// Throws an Error if a hook may have been missed.
  void finish();
  /// Python and TorchScript keep only the text of an exception that leaves an operator. If `error`
  /// repeats one that did, this throws the original.
  void rethrow_cause(const std::exception& error);

 private:
  std::unique_ptr<detail::Session> own_session_;
  std::unique_ptr<detail::Activation> activation_;
  OutputListener on_outputs_;
  Outputs outputs_;
};

}  // namespace netfold
