#pragma once

#include <c10/core/DispatchKeySet.h>

namespace netfold::detail {

/// The key that the interceptor is registered on. It lies above autograd and autocast, and LibTorch
/// itself registers nothing there.
inline constexpr c10::DispatchKey kKey = c10::DispatchKey::DeferredInit;
inline constexpr c10::DispatchKeySet kKeys(kKey);

}  // namespace netfold::detail
