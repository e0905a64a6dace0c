#pragma once

#include <netfold/deploy/detail/onnx/converters.h>

namespace netfold::detail::flat {

/// Spells `linear` on a packed weight as MatMul, which runtimes fuse with the weight's
/// DequantizeLinear. Nothing if the weight is not packed.
std::optional<Name> packed_linear(const Conversion& call);
/// Looks rows up in a packed table before they are dequantized, where ONNX can.
std::optional<Name> packed_embedding(const Conversion& call);

}  // namespace netfold::detail::flat
