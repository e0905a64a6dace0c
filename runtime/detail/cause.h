#pragma once

#include <c10/util/Exception.h>

#include <string>

namespace netfold::detail {

/// The error's message, without the backtrace that LibTorch adds to its own.
inline std::string cause_of(const std::exception& error) {
  const auto* torch_error = dynamic_cast<const c10::Error*>(&error);
  return torch_error != nullptr ? torch_error->what_without_backtrace() : error.what();
}

}  // namespace netfold::detail
