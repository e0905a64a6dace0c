#include <netfold/runtime/detail/interceptor.h>
#include <netfold/runtime/detail/tap.h>
#include <netfold/runtime/forward.h>
#include <netfold/runtime/suspend_tracing.h>

namespace netfold {
namespace {

std::unique_ptr<detail::Activation> activate(detail::Session& session,
                                             const ForwardOptions& options) {
  return std::make_unique<detail::Activation>(
      std::make_shared<detail::Frame>(session, options, detail::frame_around(*session.tracer)));
}

}  // namespace

Forward::Forward(detail::Session& session, ForwardOptions options)
    : activation_(activate(session, options)), on_outputs_(std::move(options.on_outputs)) {}

Forward::Forward(std::shared_ptr<detail::Tracer> tracer, ForwardOptions options)
    : own_session_(std::make_unique<detail::Session>(detail::Session{std::move(tracer)})),
      activation_(activate(*own_session_, options)),
      on_outputs_(std::move(options.on_outputs)) {}

Forward::~Forward() = default;

at::Tensor Forward::input(std::string_view name, const at::Tensor& tensor) {
  if (!tensor.defined()) {
    return tensor;
  }
  detail::Frame& frame = activation_->frame();
  if (detail::Tap* tap = detail::current_tap()) {
    tap->on_input(*frame.tracer(), name, tensor);
  }
  return frame.input(name, tensor);
}

at::Tensor Forward::output(std::string_view name, const at::Tensor& tensor) {
  if (!tensor.defined()) {
    return tensor;
  }
  detail::Frame& frame = activation_->frame();
  at::Tensor result = frame.output(name, tensor);
  if (detail::Tap* tap = detail::current_tap()) {
    tap->on_output(*frame.tracer(), name, result);
  }
  if (on_outputs_) {
    outputs_.emplace_back(name, result);
  }
  return result;
}

void Forward::finish() {
  activation_->frame().finish();
  if (on_outputs_) {
    const SuspendTracing suspended;
    on_outputs_(outputs_);
  }
}

void Forward::rethrow_cause(const std::exception& error) {
  if (const std::exception_ptr failure = activation_->frame().exchange_failure(nullptr)) {
    try {
      std::rethrow_exception(failure);
    } catch (const std::exception& cause) {
      const std::string_view text = cause.what();
      if (std::string_view(error.what()).find(text.substr(0, text.find('\n'))) !=
          std::string_view::npos) {
        throw;
      }
    }
  }
}

}  // namespace netfold
