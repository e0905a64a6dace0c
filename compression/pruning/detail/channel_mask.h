#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/exact_hook.h>
#include <netfold/compression/pruning/detail/channel_map.h>

namespace netfold::detail {

/// Zeroes whole channels of a weight. For each masked axis it has a boolean buffer, such as
/// `axis0`, with a row for each group of a grouped convolution, and otherwise one.
class ChannelMask : public ExactHook, public Savable {
 public:
  /// By the weight's axis.
  using Masks = std::map<int64_t, at::Tensor>;

  explicit ChannelMask(Masks masks);

  at::Tensor forward(const at::Tensor& weight) override;
  HookEffect effect() const override;
  std::shared_ptr<Hook> copy() const override;
  Saved saved() const override;
  static std::shared_ptr<Hook> restore(const Restored& saved);

  const Masks& masks() const { return masks_; }
  /// True for each of the `size` channels at `place` that it lets through.
  std::vector<bool> kept(const AxisPlace& place, size_t size) const;

 private:
  Masks masks_;
};

/// A mask's buffer for these channels.
at::Tensor mask_tensor(const std::vector<bool>& kept, int64_t groups, at::Device device);

/// Each weight's masks, by its key.
using ChannelMasks = std::multimap<std::string, std::shared_ptr<ChannelMask>>;
ChannelMasks channel_masks(const Network& net);

/// The free units that are masked in every weight that reads them, and so have no effect.
Removed masked_units(const ChannelMap& map, const ChannelMasks& masks);

/// Tells cost() how much of the work is left that masks on weights do not show. It changes no
/// tensor.
class WorkShares : public ExactHook, public Savable {
 public:
  /// `shares` has a number for each address.
  WorkShares(std::vector<std::string> addresses, const at::Tensor& shares)
      : addresses_(std::move(addresses)), shares_(register_buffer("shares", shares)) {}

  at::Tensor forward(const at::Tensor& /*weight*/) override { return {}; }
  HookEffect effect() const override;
  std::shared_ptr<Hook> copy() const override {
    return std::make_shared<WorkShares>(addresses_, shares_.clone());
  }
  Saved saved() const override { return {"work_shares", {{"addresses", addresses_}}}; }
  static std::shared_ptr<Hook> restore(const Restored& saved);

  const std::vector<std::string>& addresses() const { return addresses_; }
  const at::Tensor& shares() const { return shares_; }

 private:
  std::vector<std::string> addresses_;
  at::Tensor shares_;
};

}  // namespace netfold::detail
