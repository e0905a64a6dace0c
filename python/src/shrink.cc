#include "common.h"
#include "python_model.h"

namespace netfold::python {

void bind_shrink(py::module_& module) {
  py::class_<MaskedGroup>(module, "MaskedGroup")
      .def_readonly("layers", &MaskedGroup::layers)
      .def_readonly("reason", &MaskedGroup::reason)
      .def("__repr__", &MaskedGroup::str);
  module.def("shrink", [](const Network& net) {
    std::vector<MaskedGroup> masked;
    const Network shrunk = [&] {
      const py::gil_scoped_release released;
      return shrink(net, {[&](const MaskedGroup& group) { masked.push_back(group); }});
    }();
    return py::make_tuple(static_cast<const PythonModel&>(*shrunk.model()).adapter(), shrunk,
                          masked);
  });
}

}  // namespace netfold::python
