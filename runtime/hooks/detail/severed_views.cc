#include <netfold/graph/error.h>
#include <netfold/runtime/hooks/detail/severed_views.h>

namespace netfold::detail {

void SeveredViews::add(const at::Tensor& base, bool base_outlives, const at::Tensor& view,
                       std::string_view where) {
  if (storage_of(base) == nullptr || storage_of(view) == nullptr ||
      storage_of(base) == storage_of(view)) {
    return;
  }
  if (links_.size() >= next_sweep_) {
    absl::erase_if(links_, [](const auto& link) { return link.second.storage.expired(); });
    for (auto& [storage, side] : links_) {
      std::erase_if(side.others, [this](const auto* other) { return !links_.contains(other); });
    }
    next_sweep_ = 2 * links_.size() + 64;
  }
  const auto link = [&](const at::Tensor& from, bool outlives, const at::Tensor& to) {
    Side& side =
        links_.try_emplace(storage_of(from), Side{weak_storage(from), outlives, false, where, {}})
            .first->second;
    if (side.others.empty() || side.others.back() != storage_of(to)) {
      side.others.push_back(storage_of(to));
    }
  };
  link(base, base_outlives, view);
  link(view, false, base);
}

void SeveredViews::refuse(const Side& side) {
  throw Error("Network", "a hook at " + std::string(side.where) +
                             " replaced a view, and the model then wrote in place to that view or "
                             "to its base, which the other would not see. Hook the operator that "
                             "reads the view, or the one that writes, instead.");
}

void SeveredViews::check_read(const at::Tensor& tensor) const {
  if (any_stale_) {
    if (const auto found = links_.find(storage_of(tensor));
        found != links_.end() && found->second.stale) {
      refuse(found->second);
    }
  }
}

void SeveredViews::note_write(const at::Tensor& tensor) {
  const auto written = links_.find(storage_of(tensor));
  if (written == links_.end()) {
    return;
  }
  std::vector<const c10::StorageImpl*> pending = std::exchange(written->second.others, {});
  while (!pending.empty()) {
    const auto other = links_.find(pending.back());
    pending.pop_back();
    if (other == links_.end() || other == written || other->second.stale) {
      continue;
    }
    if (other->second.outlives) {
      refuse(written->second);
    }
    other->second.stale = any_stale_ = true;
    pending.insert(pending.end(), other->second.others.begin(), other->second.others.end());
  }
}

}  // namespace netfold::detail
