#include <ATen/ops/empty.h>
#include <netfold/compression/pruning/detail/channel_mask.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/network.h>

namespace netfold::detail {
namespace {

std::string key_of(int64_t dim) { return "axis" + std::to_string(dim); }

[[noreturn]] void refuse(int64_t dim, const at::Tensor& mask, const std::string& given) {
  throw Error("filter_pruning", c10::str("a mask of shape ", mask.sizes(), " for axis ", dim,
                                         " does not fit ", given, "."));
}

}  // namespace

ChannelMask::ChannelMask(Masks masks) : masks_(std::move(masks)) {
  for (const auto& [dim, mask] : masks_) {
    register_buffer(key_of(dim), mask);
  }
}

at::Tensor ChannelMask::forward(const at::Tensor& weight) {
  at::Tensor masked;
  for (const auto& [dim, mask] : masks_) {
    const int64_t groups = mask.size(0);
    if (dim >= weight.dim() || mask.size(1) != weight.size(dim) || weight.size(0) % groups != 0) {
      refuse(dim, mask, c10::str("a weight of shape ", weight.sizes()));
    }
    std::vector<int64_t> shape(weight.dim(), 1);
    shape[0] = groups == 1 ? 1 : weight.size(0);
    shape[dim] = weight.size(dim);
    at::Tensor own = mask.to(weight.scalar_type());
    own = (groups == 1 ? own : own.repeat_interleave(weight.size(0) / groups, 0)).view(shape);
    if (dim > 0 && groups == 1 && weight.is_contiguous()) {
      // As long as a row of the weight, so that the product vectorises.
      std::vector<int64_t> row = weight.sizes().vec();
      row[0] = 1;
      own = own.expand(row).contiguous();
    }
    // A product takes its layout from the first factor, so the weight's is kept.
    masked = masked.defined() ? masked.mul_(own) : weight.mul(own);
  }
  return masked;
}

HookEffect ChannelMask::effect() const {
  HookEffect effect;
  for (const auto& [dim, mask] : masks_) {
    effect.density *= mask.count_nonzero().item<double>() / static_cast<double>(mask.numel());
  }
  return effect;
}

std::shared_ptr<Hook> ChannelMask::copy() const {
  Masks copies;
  for (const auto& [dim, mask] : masks_) {
    copies[dim] = mask.clone();
  }
  return std::make_shared<ChannelMask>(std::move(copies));
}

Saved ChannelMask::saved() const {
  std::vector<int64_t> dims;
  for (const auto& [dim, mask] : masks_) {
    dims.push_back(dim);
  }
  return {"channel_mask", {{"dims", dims}}};
}

std::shared_ptr<Hook> ChannelMask::restore(const Restored& saved) {
  Masks masks;
  for (const int64_t dim : saved.integers("dims", {.min = 0})) {
    const at::Tensor& mask = masks[dim] = saved.tensor(key_of(dim), at::kBool);
    if (mask.dim() != 2 || mask.numel() == 0 || (dim != 1 && mask.size(0) != 1)) {
      saved.fail(key_of(dim), "is no mask of channels");
    }
  }
  if (masks.empty()) {
    saved.fail("dims", "is empty");
  }
  return std::make_shared<ChannelMask>(std::move(masks));
}

std::vector<bool> ChannelMask::kept(const AxisPlace& place, size_t size) const {
  const auto found = masks_.find(place.dim);
  if (found == masks_.end()) {
    return std::vector<bool>(size, true);
  }
  at::Tensor mask = found->second.cpu();
  if (mask.size(0) != place.groups) {
    mask = mask.any(0, true).expand({place.groups, -1});
  }
  if (std::cmp_not_equal(mask.numel(), size)) {
    refuse(place.dim, found->second, std::to_string(size) + " channels");
  }
  mask = mask.contiguous();
  const auto* values = static_cast<const uint8_t*>(mask.const_data_ptr());
  return std::vector<bool>(values, values + size);
}

at::Tensor mask_tensor(const std::vector<bool>& kept, int64_t groups, at::Device device) {
  const at::Tensor mask = at::empty({groups, std::ssize(kept) / groups}, at::kBool);
  std::copy(kept.begin(), kept.end(), mask.mutable_data_ptr<bool>());
  return mask.to(device);
}

ChannelMasks channel_masks(const Network& net) {
  ChannelMasks masks;
  for (const InsertionCommand& command : net.hooks().list()) {
    if (auto mask = std::dynamic_pointer_cast<ChannelMask>(command.hook)) {
      masks.emplace(command.point.address, std::move(mask));
    }
  }
  return masks;
}

Removed masked_units(const ChannelMap& map, const ChannelMasks& masks) {
  Removed removed(map.units.size());
  for (Unit unit = 0; unit < std::ssize(removed); ++unit) {
    removed[unit] = map.is_free(unit);
  }
  for (const auto& [name, layout] : map.weights) {
    for (const AxisPlace& place : layout) {
      if (!place.reads) {
        continue;
      }
      const std::vector<Unit>& units = map.axes[place.axis];
      std::vector<bool> passes(units.size(), true);
      for (auto [mask, end] = masks.equal_range(name); mask != end; ++mask) {
        const std::vector<bool> kept = mask->second->kept(place, units.size());
        std::transform(kept.begin(), kept.end(), passes.begin(), passes.begin(),
                       std::logical_and<bool>());
      }
      for (size_t i = 0; i < units.size(); ++i) {
        if (passes[i] && units[i] != kNoUnit) {
          removed[units[i]] = false;
        }
      }
    }
  }
  return removed;
}

HookEffect WorkShares::effect() const {
  HookEffect effect;
  const at::Tensor shares = shares_.cpu();
  for (int64_t i = 0; i < std::ssize(addresses_); ++i) {
    effect.work_shares.emplace_back(addresses_[i], shares.accessor<const double, 1>()[i]);
  }
  return effect;
}

std::shared_ptr<Hook> WorkShares::restore(const Restored& saved) {
  std::vector<std::string> addresses = saved.strings("addresses");
  const at::Tensor shares = saved.tensor("shares", at::kDouble);
  if (shares.dim() != 1 || shares.size(0) != std::ssize(addresses) ||
      !shares.ge(0).logical_and(shares.le(1)).all().item<bool>()) {
    saved.fail("shares", "must have a number from 0 to 1 for each address");
  }
  return std::make_shared<WorkShares>(std::move(addresses), shares);
}

}  // namespace netfold::detail
