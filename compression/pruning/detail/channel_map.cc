#include <netfold/compression/pruning/detail/channel_map.h>

#include <algorithm>

namespace netfold::detail {

bool ChannelMap::has_free(AxisIndex axis) const {
  return std::ranges::any_of(axes[axis], [this](Unit unit) { return is_free(unit); });
}

void ChannelMap::keep_whole(const std::vector<Unit>& chosen, const std::string& reason) {
  for (const Unit unit : chosen) {
    if (is_free(unit)) {
      units[unit].reason = static_cast<int32_t>(reasons.size());
    }
  }
  reasons.push_back(reason);
}

int64_t ChannelMap::kept(AxisIndex axis, const Removed& removed, int64_t begin, int64_t end) const {
  const std::vector<Unit>& channels = axes[axis];
  return std::count_if(channels.begin() + begin, end < 0 ? channels.end() : channels.begin() + end,
                       [&](Unit unit) { return unit == kNoUnit || !removed[unit]; });
}

}  // namespace netfold::detail
