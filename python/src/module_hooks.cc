#include "module_hooks.h"

#include "python_hook.h"

namespace netfold::python {

PythonModuleHook::PythonModuleHook(const py::object& object)
    : object_(object),
      sides_{py::hasattr(object, "pre_forward"), py::hasattr(object, "post_forward"),
             py::hasattr(object, "backward")},
      is_module_(is_module(object)) {
  if (!sides_.pre && !sides_.post && !sides_.backward && PyCallable_Check(object.ptr()) != 0) {
    sides_.post = true;
    post_ = "__call__";
  }
}

at::Tensor PythonModuleHook::call(const char* method, const at::Tensor& tensor) const {
  const py::gil_scoped_acquire gil;
  return call_hook(object_->attr(method), tensor);
}

void PythonModuleHook::notify(const char* method, const std::string& module) const {
  notify_hook(*object_, method, [&] { return py::str(module); });
}

void PythonModuleHook::train(bool on) {
  ModuleHook::train(on);
  if (is_module_) {
    const py::gil_scoped_acquire gil;
    object_->attr("train")(on);
  }
}

std::shared_ptr<ModuleHook> PythonModuleHook::copy() const {
  const py::gil_scoped_acquire gil;
  return std::make_shared<PythonModuleHook>(helper("hooks", "copy_hook")(*object_));
}

void bind_module_hooks(py::class_<InstalledHooks>& hooks) {
  using Text = const std::string&;
  hooks
      .def("append",
           [](const InstalledHooks& self, Text module, Text name, const py::object& object,
              int priority) {
             const auto hook = std::make_shared<PythonModuleHook>(object);
             const py::gil_scoped_release released;
             self.append(module, name, hook, priority);
           })
      .def("get",
           [](const InstalledHooks& self, Text module, Text name) {
             return dynamic_cast<const PythonModuleHook&>(*self.get(module, name)).object();
           })
      .def("replace",
           [=](const InstalledHooks& self, Text module, Text name, const py::object& object,
               bool detach) {
             const auto hook = std::make_shared<PythonModuleHook>(object);
             const py::gil_scoped_release released;
             self.replace(module, name, hook, detach_if(detach));
           })
      .def(
          "remove",
          [=](const InstalledHooks& self, Text module, Text name, bool detach) {
            self.remove(module, name, detach_if(detach));
          },
          ReleaseGil())
      .def("describe", &InstalledHooks::describe)
      .def("__str__", [](const InstalledHooks& self) { return c10::str(self); })
      .def(
          "transfer",
          [](const InstalledHooks& self, std::vector<std::string> from, std::string to,
             bool side_by_side, const std::vector<std::string>& kinds, std::function<void()> change,
             std::function<void()> undo) {
            Transfer transfer{std::move(from),   std::move(to),  side_by_side, {},
                              std::move(change), std::move(undo)};
            std::ranges::transform(kinds, std::back_inserter(transfer.kinds), parse_point_kind);
            self.transfer(transfer);
          },
          ReleaseGil());
}

}  // namespace netfold::python
