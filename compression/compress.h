#pragma once

#include <netfold/compression/config/config.h>
#include <netfold/compression/distributed/process_group.h>
#include <netfold/runtime/example.h>
#include <netfold/runtime/network.h>

namespace netfold {

/// Applies the configuration's algorithms to `net`, and commits anything else that is queued on it.
/// `data` is for the algorithms that calibrate. The model's own weights are never written, and
/// after an error the network is as it was.
///
/// With a `group`, all its ranks make this call, `data` is this rank's shard, and each rank gets
/// what one process would have from all the shards. An error on one rank is an error on all.
Controller compress(Network& net, const Config& config, const Data& data = {},
                    const ProcessGroup& group = {});

/// Runs the network on the user's own data, and gives a figure that is higher for a better one.
using Metric = std::function<double()>;

/// The same, for `accuracy_aware`. It calls `metric` several times, in eval mode and without
/// gradients, while `net` has the hooks that are on trial. The ranks' figures are averaged.
Controller compress(Network& net, const Config& config, const Data& data, const Metric& metric,
                    const ProcessGroup& group = {});

/// The example that the configuration's `input_info` describes. Throws an Error if it has none.
Example make_example(const Config& config, at::Device device = at::kCPU);

}  // namespace netfold
