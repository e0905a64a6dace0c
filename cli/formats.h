#pragma once

#include <netfold/cli/options.h>
#include <netfold/runtime/network.h>

namespace netfold::cli {

/// What `netfold inspect` prints. `depth` limits only the table.
std::string describe(const Network& net, Format format, int depth);

}  // namespace netfold::cli
