#include <absl/strings/str_cat.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/ScopeExit.h>
#include <caffe2/core/common.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/dispatch_key.h>
#include <netfold/runtime/detail/interceptor.h>
#include <netfold/runtime/detail/tap.h>
#include <netfold/runtime/suspend_tracing.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/version.h>

#include <cstdio>
#include <cstdlib>

namespace netfold {
namespace detail {
namespace {

/// LibTorch copies its debug-info slots into worker threads, which it does for no thread_local of
/// ours. The slots are named by an enumeration in older versions, and by an address in newer ones.
template <typename Kind = c10::DebugInfoKind>
Kind frame_slot() {
  if constexpr (std::is_enum_v<Kind>) {
    constexpr uint8_t kUnused = 0xF0;
    return static_cast<Kind>(kUnused);
  } else {
    static constexpr std::string_view kName = "netfold";
    return Kind(&kName);
  }
}

thread_local Tap* active_tap = nullptr;

/// The key that is excluded while tracing is suspended. A tap must still see those operators, so
/// under one a key that otherwise matters only to the legacy vmap bears the mark.
c10::DispatchKey suspension_key() {
  return active_tap == nullptr ? kKey : c10::DispatchKey::VmapMode;
}

void refuse_symbolic_tracing() {
  using enum c10::impl::TorchDispatchModeKey;
  for (const auto mode : {FAKE, PROXY, FUNCTIONAL}) {
    if (c10::impl::TorchDispatchModeTLS::get_mode(mode)) {
      throw Error("Network", kNoSymbolicTracing);
    }
  }
}

/// The dispatcher has no stable ABI. Under another LibTorch a program can crash before its first
/// call of netfold, so this runs when the library is loaded, where nothing could catch an error.
[[gnu::constructor(101)]] void require_same_libtorch() {
  const auto& options = caffe2::GetBuildOptions();
  const auto loaded = options.find("TORCH_VERSION");
  const std::string built = absl::StrCat(TORCH_VERSION_MAJOR, ".", TORCH_VERSION_MINOR, ".");
  if (loaded != options.end() && !loaded->second.empty() && !loaded->second.starts_with(built)) {
    const std::string message = "[netfold] this build is for LibTorch " TORCH_VERSION
                                ", but LibTorch " +
                                loaded->second + " is loaded. Build netfold against that one.\n";
    static_cast<void>(std::fputs(message.c_str(), stderr));
    std::_Exit(EXIT_FAILURE);
  }
}

void send(Frame& frame, const Operator& op, c10::DispatchKeySet keys, c10::Stack& stack) {
  try {
    if (keys.has(c10::DispatchKey::Python)) [[unlikely]] {
      refuse_symbolic_tracing();
    }
    frame.intercept(op, keys, stack);
  } catch (const c10::Error&) {
    throw;
  } catch (...) {
    frame.exchange_failure(std::current_exception());
    throw;
  }
}

/// A model's operator comes here twice: for the frames, and then, as they pass it on, for the tap.
void intercept_tapped(const Operator& op, c10::Stack& stack) {
  Frame* frame = current_frame();
  if (frame == nullptr || op.ignored) {
    const c10::impl::ExcludeDispatchKeyGuard untapped(kKeys);
    active_tap->run(op, stack);
  } else if (op.decompose == nullptr || !op.decompose(stack)) {
    const SuspendTracing suspended;
    send(*frame, op, {}, stack);
  }
}

void intercept(const c10::OperatorHandle& handle, c10::DispatchKeySet keys, c10::Stack* stack) {
  constexpr c10::DispatchKeySet kBelow(c10::DispatchKeySet::FULL_AFTER, kKey);
  const Operator& op = digest(handle);
  if (active_tap != nullptr) [[unlikely]] {
    intercept_tapped(op, *stack);
    return;
  }
  Frame* frame = innermost_frame();
  // A backward pass inside a context sends its operators here too.
  const bool traced = frame != nullptr && !op.ignored &&
                      frame->graph_task() == torch::autograd::get_current_graph_task_id();
  if (traced && op.decompose != nullptr && op.decompose(*stack)) {
    return;
  }
  // ExcludeDispatchKeyGuard does the same, with two calls into the library for each operator.
  c10::impl::PODLocalDispatchKeySet& local = c10::impl::raw_local_dispatch_key_set;
  const c10::DispatchKeySet excluded = local.excluded();
  local.set_excluded(excluded | kKeys);
  const auto resume =
      c10::make_scope_exit([&] { local.set_excluded(local.excluded() - (kKeys - excluded)); });
  if (!traced) {
    handle.redispatchBoxed(keys & kBelow, stack);
    return;
  }
  send(*frame, op, keys & kBelow, *stack);
}

/// A worker may drop the last reference. With this one, the count that orders that after the
/// forward's end is ours and not LibTorch's, so ThreadSanitizer can see it.
std::shared_ptr<Frame> lend(const std::shared_ptr<Frame>& frame) {
  return {frame.get(), [held = frame](Frame* /*frame*/) mutable { held.reset(); }};
}

void register_interceptor() {
  // Never unregistered: the dispatcher may be gone before this library's statics are.
  [[maybe_unused]] static const auto* const registration = [] {
    c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
    if (dispatcher.hasBackendFallbackForDispatchKey(kKey)) {
      throw Error("TracingContext", std::string("another library has taken the dispatch key ") +
                                        c10::toString(kKey) +
                                        ", which netfold needs. They cannot "
                                        "be used in one process.");
    }
    return new c10::RegistrationHandleRAII(dispatcher.registerFallback(
        kKey, c10::KernelFunction::makeFromBoxedFunction<&intercept>(), "netfold"));
  }();
}

}  // namespace

Frame* innermost_frame() {
  return static_cast<Frame*>(c10::ThreadLocalDebugInfo::get(frame_slot()));
}

Frame* current_frame() {
  const c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  if (!local.included_.has(kKey) || local.excluded_.has(kKey) ||
      local.excluded_.has(suspension_key())) {
    return nullptr;
  }
  Frame* frame = innermost_frame();
  return frame != nullptr && frame->graph_task() == torch::autograd::get_current_graph_task_id()
             ? frame
             : nullptr;
}

std::shared_ptr<Frame> frame_around(const Tracer& tracer) {
  Frame* frame = current_frame();
  if (frame == nullptr) {
    return nullptr;
  }
  if (frame->tracer().get() == &tracer) {
    return frame->outer();
  }
  for (const Frame* outer = frame; outer != nullptr; outer = outer->outer().get()) {
    if (outer->tracer().get() == &tracer) {
      throw Error("Network", "two networks call each other, so hooks would run twice.");
    }
  }
  return frame->shared_from_this();
}

Activation::Activation(std::shared_ptr<Frame> frame)
    : frame_(std::move(frame)),
      carrier_(frame_slot(), lend(frame_)),
      was_included_(c10::impl::tls_is_dispatch_key_included(kKey)),
      was_excluded_(c10::impl::tls_is_dispatch_key_excluded(suspension_key())) {
  register_interceptor();
  for (Frame* outer = frame_->outer().get(); outer != nullptr; outer = outer->outer().get()) {
    outer_depths_.push_back(outer->depth());
  }
  c10::impl::tls_set_dispatch_key_included(kKey, true);
  c10::impl::tls_set_dispatch_key_excluded(suspension_key(), false);
}

Activation::~Activation() {
  c10::impl::tls_set_dispatch_key_included(kKey, was_included_);
  c10::impl::tls_set_dispatch_key_excluded(suspension_key(), was_excluded_);
  Frame* outer = frame_->outer().get();
  for (const size_t depth : outer_depths_) {
    outer->leave(depth);
    outer = outer->outer().get();
  }
  frame_->close();
}

Tap* current_tap() { return active_tap; }

Tapping::Tapping(Tap& tap) : outer_(active_tap) {
  register_interceptor();
  active_tap = &tap;
  c10::impl::tls_set_dispatch_key_included(kKey, true);
  c10::impl::tls_set_dispatch_key_excluded(kKey, false);
}

Tapping::~Tapping() { active_tap = outer_; }

}  // namespace detail

SuspendTracing::SuspendTracing() : guard_(detail::suspension_key()) {}

bool is_tracing() { return detail::current_frame() != nullptr; }

bool is_recomputing() {
  const detail::Frame* frame = detail::innermost_frame();
  return frame != nullptr && frame->repeats();
}

}  // namespace netfold
