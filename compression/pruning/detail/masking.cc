#include <ATen/ops/ones.h>
#include <ATen/ops/tensor.h>
#include <c10/core/InferenceMode.h>
#include <c10/util/accumulate.h>
#include <netfold/compression/pruning/detail/masking.h>

#include <set>

namespace netfold::detail {
namespace {

std::vector<std::string> weight_names(const ModuleTree& tree) {
  std::vector<std::string> names;
  std::ranges::transform(tree.weights(), std::back_inserter(names), &WeightInfo::name);
  return names;
}

/// A configuration may prune several scopes, each in its own way.
std::string free_name(const Network& net, const std::string& stem) {
  std::set<std::string> taken;
  for (const InsertionCommand& command : net.hooks().list()) {
    taken.insert(command.name);
  }
  std::string name = stem;
  for (int number = 2; taken.contains(name); ++number) {
    name = stem + std::to_string(number);
  }
  return name;
}

}  // namespace

Masking::Masking(const ChannelMap& map, Network& draft)
    : graph_(draft.graph()), weight_names_(weight_names(*draft.modules())) {
  const c10::InferenceMode normal(false);
  const auto tree = draft.modules();
  const std::string hook_name = free_name(draft, "channel_mask");
  for (const auto& [name, layout] : map.weights) {
    const WeightInfo& weight = tree->weights()[tree->find_weight(name)];
    ChannelMask::Masks masks;
    for (const AxisPlace& place : layout) {
      // Running statistics are updated in place, and are of no effect once their channel is gone.
      if (map.has_free(place.axis) && (weight.is_parameter || place.reads)) {
        masks[place.dim] = mask_tensor(std::vector<bool>(map.axes[place.axis].size(), true),
                                       place.groups, weight.tensor.device());
      }
    }
    if (!masks.empty()) {
      const auto mask = masks_.emplace(name, std::make_shared<ChannelMask>(std::move(masks)));
      draft.register_insertion_command(
          {InsertionPoint::weight(name), mask->second, priority::kPruning, hook_name});
    }
  }
  std::set<std::string> hiding;
  for (const ChannelMap::Term& term : map.terms) {
    if (hides_work(map, term)) {
      hiding.insert(graph_[term.node].address);
    }
  }
  if (!hiding.empty()) {
    shares_ = std::make_shared<WorkShares>(std::vector(hiding.begin(), hiding.end()),
                                           at::ones(std::ssize(hiding), at::kDouble));
    draft.register_insertion_command({InsertionPoint::weight(masks_.begin()->first), shares_,
                                      priority::kPruning, free_name(draft, "work_shares")});
  }
}

Masking::Masking(const Restored& saved, const Network& net)
    : graph_(net.graph()), weight_names_(weight_names(*net.modules())) {
  for (const Restored& entry : saved.children("masks")) {
    masks_.emplace(entry.string("weight"), entry.hook<ChannelMask>("mask"));
  }
  shares_ = saved.has("shares") ? saved.hook<WorkShares>("shares") : nullptr;
}

Fields Masking::saved() const {
  std::vector<Fields> masks;
  for (const auto& [name, mask] : masks_) {
    masks.push_back({{"weight", name}, {"mask", mask}});
  }
  return {{"masks", masks}, {"shares", shares_}};
}

std::shared_ptr<ChannelMask> Masking::mask_at(const Port& port) const {
  const auto found = port.channel_axis ? masks_.find(weight_names_[port.weight]) : masks_.end();
  return found == masks_.end() ? nullptr : found->second;
}

bool Masking::hides_work(const ChannelMap& map, const ChannelMap::Term& term) const {
  int64_t unshown = 0;
  for (const AxisIndex axis : term.axes) {
    unshown += map.has_free(axis) ? 1 : 0;
    if (std::ranges::any_of(map.axes[axis], [&](Unit unit) {
          return map.is_free(unit) && map.units[unit].needs_values;
        })) {
      return true;
    }
  }
  for (const Port& port : graph_[term.node].ports) {
    if (const auto mask = mask_at(port)) {
      unshown -= std::ssize(mask->masks());
    }
  }
  return unshown > 0;
}

double Masking::density_at(const Node& node) const {
  double all = 0;
  double kept = 0;
  for (const Port& port : node.ports) {
    const double size =
        port.channel_axis ? static_cast<double>(c10::multiply_integers(port.shape)) : 0;
    const auto mask = mask_at(port);
    all += size;
    kept += size * (mask ? mask->effect().density : 1);
  }
  return all == 0 ? 1 : kept / all;
}

void Masking::remove(const ChannelMap& map, const Removed& removed) const {
  for (const auto& [name, mask] : masks_) {
    for (const AxisPlace& place : map.weights.at(name)) {
      const auto buffer = mask->masks().find(place.dim);
      if (buffer == mask->masks().end()) {
        continue;
      }
      std::vector<bool> kept;
      for (const Unit unit : map.axes[place.axis]) {
        kept.push_back(unit == kNoUnit || !removed[unit] ||
                       (map.units[unit].needs_values && !place.reads));
      }
      buffer->second.copy_(mask_tensor(kept, place.groups, at::kCPU));
    }
  }
  if (!shares_) {
    return;
  }
  absl::flat_hash_map<NodeId, std::pair<double, double>> left_of_all;
  for (const auto& [node, macs, axes] : map.terms) {
    auto left = static_cast<double>(macs);
    left_of_all[node].second += left;
    for (const AxisIndex axis : axes) {
      left *=
          static_cast<double>(map.kept(axis, removed)) / static_cast<double>(map.axes[axis].size());
    }
    left_of_all[node].first += left;
  }
  std::vector<double> shares;
  for (const std::string& address : shares_->addresses()) {
    const Node& node = graph_.at(address);
    const auto [left, all] = left_of_all[node.id];
    shares.push_back(std::min(1.0, left / all / density_at(node)));
  }
  shares_->shares().copy_(at::tensor(shares));
}

}  // namespace netfold::detail
