#pragma once

#include <netfold/runtime/cost.h>
#include <netfold/runtime/detail/tracer.h>

namespace netfold::detail {

/// Sums the recorded work by module, and applies the hooks' effects to it.
CostReport count_cost(const Snapshot& snapshot);

}  // namespace netfold::detail
