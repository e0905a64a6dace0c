#pragma once

#include <netfold/compression/pruning/detail/analysis.h>
#include <netfold/compression/pruning/detail/axis_solver.h>

namespace netfold::detail {

/// What the rules have stated about the calls of some runs, in the solver's numbers.
struct ChannelFacts {
  using Id = AxisSolver::Id;

  /// A tensor's axes have consecutive numbers.
  struct Axes {
    Id first = 0;
    int32_t rank = 0;
    /// Set if it is a parameter or a buffer itself.
    WeightId stored = kNoWeight;
  };
  struct Weight {
    Axes axes;
    /// Stands for axis 1 if `grouped_uses` are all its uses.
    std::optional<Id> grouped_axis;
    int64_t groups = 1;
    int64_t uses = 0;
    int64_t grouped_uses = 0;
    std::vector<Id> makes;
    std::vector<Id> reads;
  };
  struct Explanation {
    /// kNoNode if it concerns no recorded call.
    NodeId node;
    std::string text;
  };
  struct NodeAxes {
    std::map<int, Axes> ports;
    std::map<int, Axes> outputs;
  };

  AxisSolver::Cause explain(NodeId node, std::string_view text, bool telling = false);

  AxisSolver solver;
  std::vector<Explanation> explanations;
  std::map<WeightId, Weight> weights;
  absl::flat_hash_map<NodeId, NodeAxes> nodes;
  /// These hold the solver's numbers where they will hold positions in ChannelMap::axes.
  std::vector<ChannelMap::Layer> layers;
  std::vector<ChannelMap::Balance> balances;
  std::vector<ChannelMap::Term> terms;
  std::vector<ChannelMap::Reader> readers;
  std::vector<Id> needing_values;
  std::vector<AnalysedRun> runs;
};

/// Adds one dry run of the network to `facts`. If the model throws, the calls before that count.
void trace_channels(const Network& net, size_t example, const RunOptions& options,
                    ChannelFacts& facts);

}  // namespace netfold::detail
