#pragma once

#include <netfold/runtime/operators/channel_rule.h>

#include <vector>

namespace netfold::detail {

/// A tensor with the letters of its axes, as in channel_equation but with `.` for the ellipsis.
struct Term {
  at::Tensor tensor;
  std::string_view letters;
};

/// `text` without spaces, and with each ellipsis as one dot.
std::string compact_equation(std::string_view text);

/// States what the letters say. Returns false, having stated nothing, if a term does not fit its
/// tensor's rank.
bool relate_terms(const std::vector<Term>& arguments, const std::vector<Term>& results,
                  Channels& channels);

}  // namespace netfold::detail
