#pragma once

#include <netfold/runtime/network.h>

#include <nlohmann/json.hpp>

namespace netfold::detail {

/// The `model`'s class, its `inputs`, the `total` cost, and that of all `modules`, parents first.
/// The report's page reads it, and `netfold inspect --json` prints it.
nlohmann::ordered_json cost_json(const Network& net);

}  // namespace netfold::detail
