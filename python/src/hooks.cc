#include "common.h"
#include "module_hooks.h"
#include "python_hook.h"

namespace netfold::python {
namespace {

void bind_point(py::module_& module) {
  py::class_<InsertionPoint>(module, "InsertionPoint")
      .def(py::init([](std::string_view kind, std::string address, int port) {
             return InsertionPoint{parse_point_kind(kind), std::move(address), port};
           }),
           py::arg("kind"), py::arg("address"), py::arg("port") = 0)
      .def_static("operator_pre", &InsertionPoint::operator_pre, py::arg("address"),
                  py::arg("port") = 0)
      .def_static("operator_post", &InsertionPoint::operator_post, py::arg("address"),
                  py::arg("output") = 0)
      .def_static("module_pre", &InsertionPoint::module_pre)
      .def_static("module_post", &InsertionPoint::module_post)
      .def_static("module_backward", &InsertionPoint::module_backward)
      .def_static("weight", &InsertionPoint::weight)
      .def_property_readonly("kind",
                             [](const InsertionPoint& point) { return to_string(point.kind); })
      .def_readonly("address", &InsertionPoint::address)
      .def_readonly("port", &InsertionPoint::port)
      .def_readonly("shape", &InsertionPoint::shape)
      .def(
          "__eq__", [](const InsertionPoint& a, const InsertionPoint& b) { return a == b; },
          py::is_operator())
      .def("__hash__", [](const InsertionPoint& point) { return py::hash(py::str(point.str())); })
      .def("__repr__",
           [](const InsertionPoint& point) { return "InsertionPoint(" + point.str() + ")"; });
}

}  // namespace

void bind_hooks(py::module_& module) {
  bind_point(module);
  py::class_<Hook, std::shared_ptr<Hook>>(module, "NativeHook")
      .def("__call__", &Hook::forward, ReleaseGil())
      .def("named_parameters", [](const Hook& hook) { return hook.named_parameters().pairs(); })
      .def("named_buffers", [](const Hook& hook) { return hook.named_buffers().pairs(); });
  py::class_<Quantizer, Hook, std::shared_ptr<Quantizer>>(module, "Quantizer")
      .def_property_readonly("bits", &Quantizer::bits)
      .def_property_readonly("low", [](const Quantizer& self) { return self.grid().low; })
      .def_property_readonly("high", [](const Quantizer& self) { return self.grid().high; })
      .def_property_readonly("axis", [](const Quantizer& self) { return self.grid().axis; })
      .def_property_readonly("scale", &Quantizer::scale)
      .def_property_readonly("zero_point", &Quantizer::zero_point);

  py::class_<InsertionCommand>(module, "InsertionCommand")
      .def(py::init([](InsertionPoint point, const py::object& fn, int priority, std::string name) {
             return InsertionCommand(std::move(point), to_hook(fn), priority, std::move(name));
           }),
           py::arg("point"), py::arg("fn"), py::arg("priority") = 0, py::arg("name") = "")
      .def_readonly("point", &InsertionCommand::point)
      .def_property_readonly("fn",
                             [](const InsertionCommand& self) { return from_hook(self.hook); })
      .def_readonly("priority", &InsertionCommand::priority)
      .def_readonly("name", &InsertionCommand::name)
      .def_readonly("owner", &InsertionCommand::owner)
      .def("__repr__", [](const InsertionCommand& self) {
        return c10::str("InsertionCommand(", self.point, ", name=", self.name,
                        ", priority=", self.priority, ")");
      });

  py::class_<InstalledHooks> hooks(module, "InstalledHooks");
  bind_module_hooks(hooks);
  hooks
      .def("list",
           [](const InstalledHooks& self, const std::optional<InsertionPoint>& point) {
             return point ? self.list(*point) : self.list();
           })
      .def("get", [](const InstalledHooks& self, const InsertionPoint& point,
                     const std::string& name) { return from_hook(self.get(point, name)); })
      .def("replace",
           [](const InstalledHooks& self, const InsertionPoint& point, const std::string& name,
              const py::object& fn, bool detach) {
             const auto hook = to_hook(fn);
             const py::gil_scoped_release released;
             self.replace(point, name, hook, detach_if(detach));
           })
      .def(
          "remove",
          [](const InstalledHooks& self, const InsertionPoint& point, const std::string& name,
             bool detach) { self.remove(point, name, detach_if(detach)); },
          ReleaseGil())
      .def("modules", [](const InstalledHooks& self) {
        py::dict modules;
        for (const auto& [key, hook] : self.modules()) {
          modules[py::str(key)] = from_hook(hook);
        }
        return modules;
      });
  module.def("is_recomputing", &is_recomputing);
}

}  // namespace netfold::python
