#pragma once

#include "common.h"

namespace netfold::python {

/// A Python function or module as a hook. It may have `on_attach` and `on_detach` methods.
class PythonHook : public Hook {
 public:
  explicit PythonHook(py::object callable);

  at::Tensor forward(const at::Tensor& tensor) override;
  void on_attach(const InsertionPoint& point) override { notify("on_attach", point); }
  void on_detach(const InsertionPoint& point) override { notify("on_detach", point); }
  bool has_state() const override { return is_module_; }
  void train(bool on) override;
  std::shared_ptr<Hook> copy() const override;

  const py::object& callable() const { return *callable_; }

 private:
  void notify(const char* method, const InsertionPoint& point) const;

  Object callable_;
  bool is_module_;
};

// What both kinds of Python hook do. The first two need the GIL.
bool is_module(const py::handle& object);
at::Tensor call_hook(const py::handle& function, const at::Tensor& tensor);
void notify_hook(const py::handle& hook, const char* method,
                 const std::function<py::object()>& argument);

/// The Python object that the hook holds, or null. Of a hook object's sides, only the first holds
/// it.
py::handle held_by(const Hook& hook);

/// A native hook as it is, and any other callable as a PythonHook.
std::shared_ptr<Hook> to_hook(const py::object& object);
/// The inverse of to_hook.
py::object from_hook(const std::shared_ptr<Hook>& hook);

}  // namespace netfold::python
