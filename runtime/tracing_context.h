#pragma once

#include <netfold/graph/graph.h>
#include <netfold/runtime/forward.h>
#include <netfold/runtime/tracing_options.h>
#include <torch/nn/module.h>

namespace netfold {

namespace detail {
class Tracer;
}

/// Builds a graph of whatever runs inside it, with no input or output nodes and no hooks.
///
///     TracingContext context;
///     {
///       const auto entry = context.enter();
///       model->forward(x);
///     }
///     std::cout << context.graph().to_dot();
///
/// Contexts nest, and each sees every operator. Several threads may enter one at a time.
class TracingContext {
 public:
  /// Learns the modules and weights from the first ModuleScope that runs inside it.
  explicit TracingContext(TracingOptions options = {});
  /// For a model that need not have any ModuleScope.
  explicit TracingContext(const torch::nn::Module& model, TracingOptions options = {});

  /// One stay in a context, on one thread. When it ends, its calls join the graph and call counts
  /// start again. If an exception ends it, the graph stays as it was.
  class [[nodiscard]] Entry {
   public:
    explicit Entry(std::shared_ptr<detail::Tracer> tracer);
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() noexcept(false);

   private:
    std::unique_ptr<detail::Session> session_;
    Forward forward_;
    int exceptions_ = std::uncaught_exceptions();
  };

  Entry enter() const { return Entry(tracer_); }
  Graph graph() const;

 private:
  std::shared_ptr<detail::Tracer> tracer_;
};

}  // namespace netfold
