#pragma once

#include <netfold/netfold.h>
#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/jit/python/pybind_utils.h>

namespace netfold::python {

namespace py = pybind11;
using ReleaseGil = py::call_guard<py::gil_scoped_release>;

/// A Python object that C++ may copy and drop on any thread.
class Object {
 public:
  Object() = default;
  explicit Object(py::object object) : held_(new py::object(std::move(object)), &drop) {}

  /// Needs the GIL to be of any use.
  const py::object& operator*() const { return *held_; }
  const py::object* operator->() const { return held_.get(); }
  const std::shared_ptr<py::object>& shared() const { return held_; }

 private:
  static void drop(py::object* object) {
    if (Py_IsInitialized() == 0) {
      return;  // The interpreter has gone, and the object with it.
    }
    const py::gil_scoped_acquire gil;
    delete object;
  }

  std::shared_ptr<py::object> held_;
};

/// Ctrl-C or an exit. It is no std::exception, so that nothing mistakes it for the model's failure.
struct Interrupt {
  py::error_already_set error;
};

/// Calls `function`, which holds the GIL, and lets an interrupt leave it as an Interrupt.
template <typename Function>
auto interruptible(const Function& function) {
  try {
    return function();
  } catch (const py::error_already_set& error) {
    if (!error.matches(PyExc_Exception)) {
      throw Interrupt{error};
    }
    throw;
  }
}

/// A function of the package's private module `netfold._<module>`.
inline py::object helper(const char* module, const char* name) {
  return py::module_::import((std::string("netfold._") + module).c_str()).attr(name);
}

void bind_errors(py::module_& module);
void bind_checkpoint(py::module_& module);
void bind_graph(py::module_& module);
void bind_cost(py::module_& module);
void bind_deploy(py::module_& module);
void bind_hooks(py::module_& module);
void bind_controller(py::module_& module);
void bind_network(py::module_& module);
void bind_module_calls(py::module_& module);
void bind_operators(py::module_& module);
void bind_queries(py::module_& module);
void bind_saved_attributes(py::module_& module);
void bind_shrink(py::module_& module);

}  // namespace netfold::python
