#pragma once

#include <netfold/graph/node.h>

#include <map>
#include <string>
#include <vector>

namespace netfold::detail {

/// Channels, in any number of tensors, that can only be removed together.
using Unit = int32_t;
/// For a channel that no layer makes, and which so stays.
inline constexpr Unit kNoUnit = -1;
/// A position in ChannelMap::axes.
using AxisIndex = int32_t;
/// True for each unit that is removed.
using Removed = std::vector<bool>;

/// An axis of one tensor.
struct AxisPlace {
  AxisIndex axis = 0;
  int64_t dim = 0;
  /// Above 1 for the second axis of a grouped convolution's weight: see Channels::grouped_axis.
  int64_t groups = 1;
  /// Of a weight: it has the filters that make these channels; it is multiplied by them.
  bool makes = false;
  bool reads = false;
};

/// Those axes of a tensor that have units.
using Layout = std::vector<AxisPlace>;

/// Where a model's channels are, and which go together.
struct ChannelMap {
  struct UnitInfo {
    /// Why it stays, as a position in `reasons`; -1 if it may go.
    int32_t reason = -1;
    /// An operator on its way fails at zero, so only the weights that read it are masked.
    bool needs_values = false;
  };
  /// An operator that makes channels.
  struct Layer {
    NodeId node = 0;
    AxisIndex axis = 0;
    /// No other layer lies between it and the model's inputs.
    bool first = false;
    bool strided = false;
  };
  struct Balance {
    AxisIndex axis = 0;
    int64_t parts = 1;
    std::string address;
  };
  /// The multiply-adds of one call, which are in proportion to the length of each of `axes`.
  struct Term {
    NodeId node = 0;
    int64_t macs = 0;
    std::vector<AxisIndex> axes;
  };
  /// A port whose channels a weight is multiplied by.
  struct Reader {
    NodeId node = 0;
    int port = 0;
    AxisPlace place;
  };

  std::vector<UnitInfo> units;
  std::vector<std::string> reasons;
  /// The unit of each channel.
  std::vector<std::vector<Unit>> axes;
  /// By the weight's key.
  std::map<std::string, Layout> weights;
  std::vector<Layer> layers;
  std::vector<Balance> balances;
  /// For the first example in eval mode.
  std::vector<Term> terms;
  std::vector<Reader> readers;

  bool is_free(Unit unit) const { return unit != kNoUnit && units[unit].reason < 0; }
  bool has_free(AxisIndex axis) const;
  /// Those that stay for another reason keep that one.
  void keep_whole(const std::vector<Unit>& chosen, const std::string& reason);
  /// How many of the axis's channels from `begin` up to `end` stay. By default, of all.
  int64_t kept(AxisIndex axis, const Removed& removed, int64_t begin = 0, int64_t end = -1) const;
};

}  // namespace netfold::detail
