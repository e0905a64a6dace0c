#pragma once

#include <netfold/compression/capture/detail/flat_program.h>

namespace netfold::detail::flat {

/// The program of one run, with fixed sizes, and the dynamic sizes of that run.
struct Trial {
  FlatProgram program;
  Sizes sizes;
};

/// Says where and how `trial` differs from `first` in more than its integers; empty if it does not.
std::string find_difference(const FlatProgram& first, const FlatProgram& trial);

/// The one program that gives each trial at its sizes, or else why there is none. The trials differ
/// only in their integers. Among them must be the corners of a unit square: the first, and the
/// first with each dynamic size, and with both, greater by one.
std::variant<FlatProgram, std::string> generalize(std::span<const Trial> trials);

/// Whether the general `program` gives `trial` at its sizes.
bool reproduces(const FlatProgram& program, const Trial& trial);

}  // namespace netfold::detail::flat
