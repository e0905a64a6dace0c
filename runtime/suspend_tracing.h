#pragma once

#include <c10/core/impl/LocalDispatchKeySet.h>

namespace netfold {

/// Hides this thread's operators and module calls from every context and network that is active,
/// until it goes out of scope. One that is entered in the meantime works as usual.
class SuspendTracing {
 public:
  SuspendTracing();

 private:
  c10::impl::ExcludeDispatchKeyGuard guard_;
};

/// True if a context or a network sees this thread's operators.
bool is_tracing();

}  // namespace netfold
