#include <netfold/runtime/detail/frame.h>
#include <netfold/runtime/models/nn_model.h>
#include <netfold/runtime/tracing_context.h>

namespace netfold {
namespace {

std::unique_ptr<detail::Session> recording_session(std::shared_ptr<detail::Tracer> tracer) {
  const bool first = tracer->snapshot()->paths->graph.size() == 0;
  return std::make_unique<detail::Session>(detail::Session{std::move(tracer), true, first});
}

}  // namespace

TracingContext::TracingContext(TracingOptions options)
    : tracer_(std::make_shared<detail::Tracer>(std::move(options), ModuleTree(), true)) {}

TracingContext::TracingContext(const torch::nn::Module& model, TracingOptions options)
    : tracer_(std::make_shared<detail::Tracer>(std::move(options), detail::describe(model, {}),
                                               true)) {}

TracingContext::Entry::Entry(std::shared_ptr<detail::Tracer> tracer)
    : session_(recording_session(std::move(tracer))), forward_(*session_, {}) {}

TracingContext::Entry::~Entry() noexcept(false) {
  if (std::uncaught_exceptions() == exceptions_) {
    forward_.finish();
  }
}

Graph TracingContext::graph() const { return tracer_->snapshot()->paths->graph; }

}  // namespace netfold
