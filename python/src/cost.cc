#include "common.h"

namespace netfold::python {

void bind_cost(py::module_& module) {
  py::class_<Cost>(module, "Cost")
      .def_readonly("macs", &Cost::macs)
      .def_readonly("flops", &Cost::flops)
      .def_readonly("pointwise_flops", &Cost::pointwise_flops)
      .def_readonly("parameters", &Cost::parameters)
      .def_readonly("uncounted", &Cost::uncounted)
      .def_readonly("effective_macs", &Cost::effective_macs)
      .def_readonly("bit_operations", &Cost::bit_operations)
      .def_readonly("stored_bytes", &Cost::stored_bytes)
      .def("__repr__", [](const Cost& cost) {
        return c10::str("Cost(macs=", cost.macs, ", pointwise_flops=", cost.pointwise_flops,
                        ", parameters=", cost.parameters, ")");
      });

  // The dictionaries are made once, so that looking up each module in turn stays linear.
  const auto cached = [](const char* key, auto make) {
    return [key, make](const py::object& self) -> py::object {
      const py::dict attributes = self.attr("__dict__");
      if (!attributes.contains(key)) {
        attributes[key] = make(self.cast<const CostReport&>());
      }
      return attributes[key];
    };
  };
  py::class_<CostReport, Cost>(module, "CostReport", py::dynamic_attr())
      .def_readonly("compression_parameters", &CostReport::compression_parameters)
      .def_property_readonly("modules",
                             cached("_modules",
                                    [](const CostReport& report) {
                                      py::dict modules;
                                      for (const std::string& path : report.module_order) {
                                        modules[py::str(path)] = report.modules.at(path);
                                      }
                                      return modules;
                                    }))
      .def_property_readonly("nodes", cached("_nodes",
                                             [](const CostReport& report) {
                                               return py::cast(report.nodes,
                                                               py::return_value_policy::copy);
                                             }))
      .def("table", &CostReport::table, py::arg("depth") = 2)
      .def("__str__", [](const CostReport& report) { return report.table(); });
}

}  // namespace netfold::python
