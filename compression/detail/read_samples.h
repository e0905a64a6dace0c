#pragma once

#include <c10/util/FunctionRef.h>
#include <netfold/runtime/example.h>

namespace netfold::detail {

/// Gives `visit` the items of `data`, each with the number of its first sample, until they have
/// `samples` between them. It shows progress under `title`. Data that is missing or empty is an
/// Error, and so is a failure of the model's, which then names the sample.
void read_samples(const Data& data, int64_t samples, const std::string& title,
                  c10::function_ref<void(const Example&, int64_t first)> visit);

}  // namespace netfold::detail
