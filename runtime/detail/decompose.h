#pragma once

#include <ATen/core/stack.h>

#include <string_view>

namespace netfold::detail {

/// Replaces a fused operator's arguments by its results, computed from operators that the tracer
/// sees one by one. Returns false, and leaves the stack alone, for arguments that it cannot take.
using Decomposition = bool (*)(torch::jit::Stack& stack);

/// Null for every operator but PyTorch's fused attention and encoder layer.
Decomposition find_decomposition(std::string_view qualified_name);

}  // namespace netfold::detail
