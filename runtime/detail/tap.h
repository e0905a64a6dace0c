#pragma once

#include <netfold/runtime/detail/operator.h>
#include <netfold/runtime/hooks/hook.h>

namespace netfold::detail {

class Tracer;

/// Sees what really runs on one thread, beneath every network: the model's operators as the hooks
/// have left them, the hooks' own, and the copies that the runtime makes for them.
class Tap {
 public:
  Tap() = default;
  Tap(const Tap&) = delete;
  Tap& operator=(const Tap&) = delete;
  virtual ~Tap() = default;

  /// Must run the operator on the stack, and throw nothing of its own, since destructors run
  /// operators too. What it runs is not tapped.
  virtual void run(const Operator& op, c10::Stack& stack) = 0;
  /// Stands for `hook.forward(tensor)`. No result is cached or shared.
  virtual at::Tensor run_hook(Hook& hook, const at::Tensor& tensor) = 0;

  /// What follows belongs to this call of the model's, its hooks included.
  virtual void on_call(std::string address) = 0;
  /// An input before its hooks, and an output after them.
  virtual void on_input(const Tracer& tracer, std::string_view name, const at::Tensor& tensor) = 0;
  virtual void on_output(const Tracer& tracer, std::string_view name, const at::Tensor& tensor) = 0;
};

/// This thread's tap, or null.
Tap* current_tap();

/// Sends this thread's operators to `tap` until it goes out of scope.
class Tapping {
 public:
  explicit Tapping(Tap& tap);
  Tapping(const Tapping&) = delete;
  Tapping& operator=(const Tapping&) = delete;
  ~Tapping();

 private:
  Tap* outer_;
  c10::impl::ForceDispatchKeyGuard keys_;
};

}  // namespace netfold::detail
