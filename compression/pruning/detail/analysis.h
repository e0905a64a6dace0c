#pragma once

#include <netfold/compression/pruning/detail/channel_map.h>
#include <netfold/compression/pruning/detail/observed_run.h>
#include <netfold/runtime/operators/channel_rule.h>

namespace netfold::detail {

/// What one call was given, other than tensors.
struct CallArguments {
  struct Size {
    SizeArgument declared;
    int64_t value = 0;
    /// Unset for an axis that has no units.
    std::optional<AxisIndex> axis;
    /// For the end of a LeadingSlice: the node before it, and the axis that it cuts.
    std::optional<std::pair<NodeId, int64_t>> leading;
  };
  std::vector<Size> sizes;
  /// Its floating-point arguments.
  std::vector<double> scalars;
};

/// One forward that the analysis followed to its end.
struct AnalysedRun {
  size_t example = 0;
  RunOptions options;
  /// For each node, its calls in order.
  absl::flat_hash_map<NodeId, std::vector<CallArguments>> calls;
  std::vector<at::Tensor> outputs;
};

struct NodeLayouts {
  std::map<int, Layout> ports;
  std::map<int, Layout> outputs;
};

struct Analysis {
  ChannelMap map;
  /// Those in eval mode come first.
  std::vector<AnalysedRun> runs;
  absl::flat_hash_map<NodeId, NodeLayouts> nodes;
};

struct AnalysisOptions {
  /// How many of the network's examples to run.
  size_t examples = 1;
  bool bare = true;
};

/// Follows the channels through dry runs of the network, by the rules of the operator table. It may
/// record train mode. The time is linear in the calls and the channels.
Analysis analyse_channels(const Network& net, const AnalysisOptions& options);

/// A call's floating-point arguments, in order.
std::vector<double> scalars_in(std::span<const c10::IValue> values);

}  // namespace netfold::detail
