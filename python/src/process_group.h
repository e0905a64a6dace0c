#pragma once

#include "common.h"

namespace netfold::python {

/// For `group`, which is one of torch.distributed's or None and must outlive the result.
ProcessGroup process_group_from(const Network& net, const py::object& group);

}  // namespace netfold::python
