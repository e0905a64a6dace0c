#pragma once

#include "common.h"

namespace netfold::python {

/// Adapts a netfold.AlgorithmBuilder. `present` makes the Python network that it builds on.
std::shared_ptr<AlgorithmBuilder> python_builder(py::object builder, py::object present);

/// The Python object behind the algorithm, or null.
py::handle held_by(const Algorithm& algorithm);

}  // namespace netfold::python
