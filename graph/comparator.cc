#include <netfold/graph/comparator.h>

#include <algorithm>

namespace netfold {

Comparator compare_shapes(std::string selector, size_t ignored_dimensions) {
  const auto same_shape = [ignored_dimensions](const Shape& a, const Shape& b) {
    const auto skipped = static_cast<ptrdiff_t>(std::min(ignored_dimensions, a.size()));
    return a.size() == b.size() && std::equal(a.begin() + skipped, a.end(), b.begin() + skipped);
  };
  return {Selector(std::move(selector)), [same_shape](const auto& recorded, const auto& seen) {
            return std::ranges::equal(recorded, seen, same_shape);
          }};
}

}  // namespace netfold
