#pragma once

#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace netfold {

/// The base of every error that a user can cause. The message reads "[function] cause".
class Error : public std::runtime_error {
 public:
  Error(std::string_view function, std::string_view cause);
};

/// An input took a path that was never recorded, on which hooks cannot be placed with certainty.
/// Network::record on that input cures it.
class UnrecordedPath : public Error {
 public:
  using Error::Error;
};

/// " Nearest: a, b." for the names closest in spelling to `wanted`; empty if there are no names.
std::string nearest_names(std::string_view wanted, std::vector<std::string> names);

/// The position of `name` in `names`. Throws an Error from `function` that says it is not `kind`.
size_t index_of_name(std::span<const std::string_view> names, std::string_view name,
                     std::string_view function, std::string_view kind);

}  // namespace netfold
