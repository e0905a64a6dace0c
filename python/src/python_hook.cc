#include "python_hook.h"

#include "module_hooks.h"

namespace netfold::python {

bool is_module(const py::handle& object) {
  return py::isinstance(object, py::module_::import("torch.nn").attr("Module"));
}

at::Tensor call_hook(const py::handle& function, const at::Tensor& tensor) {
  const py::object result = function(tensor);
  if (result.is_none()) {
    return {};
  }
  if (!THPVariable_Check(result.ptr())) {
    throw Error("Network", "the hook " + std::string(py::repr(function)) + " returned a " +
                               Py_TYPE(result.ptr())->tp_name +
                               ". A hook returns a tensor or None.");
  }
  return THPVariable_Unpack(result.ptr());
}

void notify_hook(const py::handle& hook, const char* method,
                 const std::function<py::object()>& argument) {
  if (Py_IsInitialized() == 0) {
    return;
  }
  const py::gil_scoped_acquire gil;
  const py::error_scope pending;  // A network may be destroyed while an exception unwinds.
  if (py::hasattr(hook, method)) {
    hook.attr(method)(argument());
  }
}

PythonHook::PythonHook(py::object callable)
    : callable_(std::move(callable)), is_module_(is_module(*callable_)) {}

at::Tensor PythonHook::forward(const at::Tensor& tensor) {
  const py::gil_scoped_acquire gil;
  return call_hook(*callable_, tensor);
}

void PythonHook::train(bool on) {
  Hook::train(on);
  if (is_module_) {
    const py::gil_scoped_acquire gil;
    callable_->attr("train")(on);
  }
}

std::shared_ptr<Hook> PythonHook::copy() const {
  const py::gil_scoped_acquire gil;
  return std::make_shared<PythonHook>(helper("hooks", "copy_hook")(*callable_));
}

void PythonHook::notify(const char* method, const InsertionPoint& point) const {
  notify_hook(*callable_, method, [&] { return py::cast(InsertionPoint(point)); });
}

std::shared_ptr<Hook> to_hook(const py::object& object) {
  if (py::isinstance<Hook>(object)) {
    return object.cast<std::shared_ptr<Hook>>();
  }
  if (PyCallable_Check(object.ptr()) == 0) {
    throw Error("InsertionCommand", std::string("a hook must be callable, but this is a ") +
                                        Py_TYPE(object.ptr())->tp_name + ".");
  }
  return std::make_shared<PythonHook>(object);
}

namespace {

const PythonModuleHook* object_of(const Hook& hook) {
  const auto* side = dynamic_cast<const ModuleHookSide*>(&hook);
  return side != nullptr ? dynamic_cast<const PythonModuleHook*>(side->object().get()) : nullptr;
}

}  // namespace

py::handle held_by(const Hook& hook) {
  if (const auto* python = dynamic_cast<const PythonHook*>(&hook)) {
    return python->callable();
  }
  const PythonModuleHook* object = object_of(hook);
  return object != nullptr && static_cast<const ModuleHookSide&>(hook).is_first()
             ? py::handle(object->object())
             : py::handle();
}

py::object from_hook(const std::shared_ptr<Hook>& hook) {
  if (const PythonModuleHook* object = object_of(*hook)) {
    return object->object();
  }
  const py::handle held = held_by(*hook);
  return held ? py::reinterpret_borrow<py::object>(held) : py::cast(hook);
}

}  // namespace netfold::python
