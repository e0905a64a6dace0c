#include "python_hook.h"

namespace netfold::python {

PythonHook::PythonHook(py::object callable)
    : callable_(std::move(callable)),
      is_module_(py::isinstance(*callable_, py::module_::import("torch.nn").attr("Module"))) {}

at::Tensor PythonHook::forward(const at::Tensor& tensor) {
  const py::gil_scoped_acquire gil;
  const py::object result = (*callable_)(tensor);
  if (result.is_none()) {
    return {};
  }
  if (!THPVariable_Check(result.ptr())) {
    throw Error("Network", "the hook " + std::string(py::repr(*callable_)) + " returned a " +
                               Py_TYPE(result.ptr())->tp_name +
                               ". A hook returns a tensor or None.");
  }
  return THPVariable_Unpack(result.ptr());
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
  if (Py_IsInitialized() == 0) {
    return;
  }
  const py::gil_scoped_acquire gil;
  const py::error_scope pending;  // A network may be destroyed while an exception unwinds.
  if (py::hasattr(*callable_, method)) {
    callable_->attr(method)(InsertionPoint(point));
  }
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

py::object from_hook(const std::shared_ptr<Hook>& hook) {
  const auto* python = dynamic_cast<const PythonHook*>(hook.get());
  return python != nullptr ? python->callable() : py::cast(hook);
}

}  // namespace netfold::python
