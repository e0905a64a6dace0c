#include <netfold/runtime/detail/interceptor.h>
#include <netfold/runtime/forward.h>

namespace netfold {
namespace {

std::unique_ptr<detail::Activation> activate(detail::Session& session, ForwardOptions options) {
  return std::make_unique<detail::Activation>(
      std::make_shared<detail::Frame>(session, options, detail::frame_around(*session.tracer)));
}

}  // namespace

Forward::Forward(detail::Session& session, ForwardOptions options)
    : activation_(activate(session, options)) {}

Forward::Forward(std::shared_ptr<detail::Tracer> tracer, ForwardOptions options)
    : own_session_(std::make_unique<detail::Session>(detail::Session{std::move(tracer)})),
      activation_(activate(*own_session_, options)) {}

Forward::~Forward() = default;

at::Tensor Forward::input(std::string_view name, const at::Tensor& tensor) {
  return tensor.defined() ? activation_->frame().input(name, tensor) : tensor;
}

at::Tensor Forward::output(std::string_view name, const at::Tensor& tensor) {
  return tensor.defined() ? activation_->frame().output(name, tensor) : tensor;
}

void Forward::finish() { activation_->frame().finish(); }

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
