#include <pybind11/stl/filesystem.h>

#include "common.h"

namespace netfold::python {

void bind_controller(py::module_& module) {
  using Row = AlgorithmStatistics::Row;
  py::class_<Row>(module, "StatisticsRow")
      .def_readonly("name", &Row::name)
      .def_readonly("values", &Row::values)
      .def_readonly("note", &Row::note);
  py::class_<AlgorithmStatistics>(module, "AlgorithmStatistics")
      .def_readonly("algorithm", &AlgorithmStatistics::algorithm)
      .def_readonly("values", &AlgorithmStatistics::values)
      .def_readonly("tables", &AlgorithmStatistics::tables);
  py::class_<Statistics>(module, "Statistics")
      .def_readonly("algorithms", &Statistics::algorithms)
      .def("__getitem__", &Statistics::operator[], py::return_value_policy::reference_internal)
      .def("__str__", [](const Statistics& statistics) { return c10::str(statistics); });

  py::class_<Controller::Scheduler>(module, "Scheduler")
      .def("step", &Controller::Scheduler::step, ReleaseGil())
      .def("epoch_step", &Controller::Scheduler::epoch_step, ReleaseGil());
  py::class_<Controller>(module, "Controller")
      .def_readonly("scheduler", &Controller::scheduler)
      .def("loss", &Controller::loss, ReleaseGil())
      .def("statistics", &Controller::statistics, ReleaseGil())
      .def("stage", [](const Controller& controller) { return to_string(controller.stage()); })
      .def("children", &Controller::children);

  py::class_<InputInfo>(module, "InputInfo")
      .def_readonly("shape", &InputInfo::shape)
      .def_readonly("dtype", &InputInfo::dtype)
      .def_readonly("keyword", &InputInfo::keyword)
      .def("__repr__", [](const InputInfo& info) {
        return c10::str("InputInfo(", c10::IntArrayRef(info.shape), ", ", info.dtype,
                        info.keyword.empty() ? "" : ", ", info.keyword, ")");
      });
  py::class_<Config>(module, "Config")
      .def_static("load", &Config::load)
      .def_static("parse", &Config::parse)
      .def_property_readonly("input_infos", &Config::input_infos)
      .def_property_readonly("text", &Config::text);

  module.def("has_fused_cuda_kernels", &has_fused_cuda_kernels);
  module.def("use_fused_cuda_kernels", &use_fused_cuda_kernels, py::arg("on"));
}

}  // namespace netfold::python
