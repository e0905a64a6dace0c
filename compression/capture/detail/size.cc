#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <netfold/compression/capture/detail/size.h>

#include <algorithm>

namespace netfold::detail::flat {

bool same_shape(const Dimensions& a, const Dimensions& b) {
  return a == b && std::ranges::all_of(a, &Size::known);
}

std::string to_string(const Size& size) {
  if (!size.known()) {
    return "?";
  }
  std::string text;
  const auto add = [&](int64_t factor, const char* name) {
    if (factor != 0) {
      absl::StrAppend(&text, factor > 0 && !text.empty() ? "+" : "",
                      factor == 1 ? "" : absl::StrCat(factor, "*"), name);
    }
  };
  add(size.both, "batch*sequence");
  add(size.batch, "batch");
  add(size.sequence, "sequence");
  if (size.constant != 0 || text.empty()) {
    absl::StrAppend(&text, size.constant > 0 && !text.empty() ? "+" : "", size.constant);
  }
  return text;
}

std::string to_string(const Dimensions& shape) {
  const auto format = [](std::string* out, const Size& size) { *out += to_string(size); };
  return "[" + absl::StrJoin(shape, ", ", format) + "]";
}

}  // namespace netfold::detail::flat
