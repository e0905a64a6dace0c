#include <netfold/runtime/detail/interceptor.h>
#include <netfold/runtime/detail/module_calls.h>
#include <netfold/runtime/models/nn_model.h>
#include <netfold/runtime/module_scope.h>
#include <netfold/runtime/suspend_tracing.h>

namespace netfold {

ModuleScope::ModuleScope(const torch::nn::Module& module) {
  for (auto* frame = detail::current_frame(); frame != nullptr; frame = frame->outer().get()) {
    if (frame->tree().modules().empty()) {
      frame->adopt(detail::describe(module, {}));
    }
  }
  entered_ = detail::enter_module(&module, [&] { return plain_class_name(module.name()); });
}

ModuleScope::~ModuleScope() {
  if (entered_) {
    detail::leave_scope();
  }
}

IterationScope::IterationScope(std::string_view name) : IterationScope(name, 0) {}

IterationScope::IterationScope(std::source_location loop)
    : IterationScope(loop.file_name(), loop.line()) {}

IterationScope::IterationScope(std::string_view name, uint32_t line) : entered_(is_tracing()) {
  for (auto* frame = detail::current_frame(); frame != nullptr; frame = frame->outer().get()) {
    // The folder depends on where the code was built.
    const size_t start = line == 0 ? 0 : name.rfind('/') + 1;
    frame->enter_loop(detail::mix(detail::hash_text(name.substr(start)), line));
  }
}

IterationScope::~IterationScope() {
  if (entered_) {
    detail::leave_scope();
  }
}

}  // namespace netfold
