#pragma once

#include <absl/strings/str_replace.h>

#include <string>

namespace netfold::detail {

/// `text` for the inside of a quoted DOT label, where Graphviz reads backslash sequences and HTML
/// entities.
inline std::string dot_escaped(const std::string& text) {
  return absl::StrReplaceAll(
      text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}, {"&", "&amp;"}, {{"\0", 1}, " "}});
}

}  // namespace netfold::detail
