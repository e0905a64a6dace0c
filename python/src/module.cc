#include <netfold/compression/progress.h>
#include <netfold/runtime/detail/interceptor.h>

#include "common.h"

namespace netfold::python {
namespace {

void raise_error(py::handle type, const Error& error) {
  try {
    std::rethrow_if_nested(error);
  } catch (py::error_already_set& cause) {
    // The model's own exception becomes the cause, with its traceback.
    const std::string_view text = error.what();
    py::raise_from(cause, type.ptr(), std::string(text.substr(0, text.find("\n\nAt:\n"))).c_str());
    return;
  } catch (const std::exception&) {  // Its text is in the message.
  }
  // A message may quote a file, or its name, in any encoding.
  py::set_error(type, py::bytes(error.what()).attr("decode")("utf-8", "backslashreplace"));
}

/// Lets Ctrl-C stop long work in C++.
void check_signals() {
  const py::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) {
    throw Interrupt{py::error_already_set()};
  }
}

}  // namespace

void bind_errors(py::module_& module) {
  static const py::handle error =
      py::exception<Error>(module, "Error", PyExc_RuntimeError).release();
  static const py::handle unrecorded =
      py::exception<UnrecordedPath>(module, "UnrecordedPath", error).release();
  static const py::handle value_dependence =
      py::exception<ValueDependence>(module, "ValueDependence", error).release();
  error.attr("__module__") = "netfold";
  value_dependence.attr("__module__") = "netfold";
  unrecorded.attr("__module__") = "netfold";
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (Interrupt& interrupt) {
      interrupt.error.restore();
    } catch (const UnrecordedPath& caught) {
      raise_error(unrecorded, caught);
    } catch (const ValueDependence& caught) {
      raise_error(value_dependence, caught);
    } catch (const Error& caught) {
      raise_error(error, caught);
    } catch (const c10::Error& caught) {
      py::set_error(PyExc_RuntimeError, caught.what_without_backtrace());
    }
  });
  Progress::set_interrupt_check(&check_signals);
  module.attr("NO_SYMBOLIC_TRACING") = detail::kNoSymbolicTracing;
}

}  // namespace netfold::python

PYBIND11_MODULE(_C, module) {
  using namespace netfold::python;
  bind_errors(module);
  bind_graph(module);
  bind_cost(module);
  bind_hooks(module);
  bind_controller(module);
  bind_network(module);
  bind_checkpoint(module);
  bind_module_calls(module);
  bind_operators(module);
  bind_queries(module);
  bind_saved_attributes(module);
  bind_shrink(module);
  bind_deploy(module);
}
