#include <netfold/runtime/detail/interceptor.h>
#include <netfold/runtime/detail/module_calls.h>

namespace netfold::detail {
namespace {

const Chain* module_chain(Frame& frame, Side side) {
  const ModuleHooks* hooks = frame.module_hooks();
  const Chain* chain =
      hooks == nullptr ? nullptr : &(side == Side::kInput ? hooks->pre : hooks->post);
  return chain == nullptr || chain->empty() ? nullptr : chain;
}

}  // namespace

bool enter_module(const void* handle, absl::FunctionRef<std::string()> class_name) {
  Frame* innermost = current_frame();
  for (Frame* frame = innermost; frame != nullptr; frame = frame->outer().get()) {
    frame->enter_module(handle, class_name);
  }
  return innermost != nullptr;
}

void leave_scope() {
  for (Frame* frame = innermost_frame(); frame != nullptr; frame = frame->outer().get()) {
    frame->leave(frame->depth() - 1);
  }
}

bool module_has_hooks(Side side) {
  for (Frame* frame = innermost_frame(); frame != nullptr; frame = frame->outer().get()) {
    if (module_chain(*frame, side) != nullptr) {
      return true;
    }
  }
  return false;
}

at::Tensor run_module_hooks(Side side, at::Tensor tensor) {
  for (Frame* frame = innermost_frame(); frame != nullptr; frame = frame->outer().get()) {
    if (const Chain* chain = module_chain(*frame, side)) {
      tensor = frame->run_module_hooks(side, *chain, tensor);
    }
  }
  return tensor;
}

}  // namespace netfold::detail
