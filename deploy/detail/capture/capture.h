#pragma once

#include <netfold/compression/capture/detail/recording.h>
#include <netfold/deploy/dynamic_axes.h>

namespace netfold::detail::flat {

/// Records the network on the example, and at other sizes and values, and gives the one program
/// that all those runs follow, with the example's inputs and outputs. If there is none, that is an
/// Error from `function` that names the call. The network and the model stay as they are.
Recording capture(const Network& net, const Example& example, const DynamicAxes& axes,
                  std::string_view function);

}  // namespace netfold::detail::flat
