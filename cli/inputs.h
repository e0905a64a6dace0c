#pragma once

#include <ATen/core/function_schema.h>
#include <netfold/cli/options.h>
#include <netfold/compression/config/config.h>

namespace netfold::cli {

/// What the model runs on. Every tensor is a keyword argument, under the name that forward gives
/// it.
struct Inputs {
  /// What the graph is recorded and the cost is counted on.
  Example example;
  /// The data in whole batches; empty without `--data`.
  std::vector<Example> batches;
};

/// Reads `1x3x224x224` or `1x16:long`. Throws an Error that says what is allowed.
InputInfo parse_input(std::string_view text);

/// The example comes from `--input`, else from the configuration, else from the data. If the first
/// batch has the shapes and dtypes that were asked for, it is the example. Floating-point data is
/// converted to the dtype that was asked for, or else to `weight_dtype`. Without any of those, the
/// example is the first of `known`.
Inputs gather_inputs(const Options& options, const Config& config,
                     const c10::FunctionSchema& forward, at::ScalarType weight_dtype,
                     const std::vector<Example>& known = {});

}  // namespace netfold::cli
