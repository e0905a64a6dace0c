#pragma once

#include <ATen/core/Tensor.h>

namespace netfold::detail {

/// An uninitialised CPU tensor like `dense`, in memory that an earlier one has given back if there
/// is any. malloc returns large blocks to the system, and faulting them in again takes longer than
/// rounding their values does. At most 32 MiB lie idle.
at::Tensor allocate_recycled(const at::Tensor& dense);

}  // namespace netfold::detail
