// Announces the calls of Python modules, without touching any module.
//
// nn.Module.__call__ runs `self._compiled_call_impl` where that is not None. netfold makes that
// attribute a descriptor: None as before on a thread with no active network, and otherwise a call
// that opens the module's scope.
#include <c10/util/ScopeExit.h>
#include <netfold/runtime/detail/checkpoint_region.h>
#include <netfold/runtime/detail/module_calls.h>
#include <netfold/runtime/detail/script_runner.h>
#include <torch/csrc/Exceptions.h>

#include "common.h"
#include "python_model.h"

namespace netfold::python {
namespace {

using detail::Side;

constexpr const char* kAttribute = "_compiled_call_impl";

/// Set once, and never released.
struct Globals {
  py::handle attribute = py::str(kAttribute).release();
  py::handle call_impl = py::handle(PyUnicode_InternFromString("_call_impl"));
  py::handle scoped_call;
  /// Maps a module's class to what calls it in place of `_call_impl`, or to None.
  py::handle special_calls;
}* globals = nullptr;

py::object call_script_method(const torch::jit::Module& module, const std::string& name,
                              const py::args& args, const py::kwargs& kwargs) {
  torch::jit::Stack stack = torch::jit::createStackForSchema(
      module.get_method(name).function().getSchema(), args, kwargs, module._ivalue());
  c10::IValue result;
  {
    const py::gil_scoped_release released;
    result = detail::run_script(module, name, std::move(stack));
  }
  return torch::jit::toPyObject(std::move(result));
}

py::object through_hooks(Side side, const py::handle& value) {
  return map_tensors(value, "", [side](std::string_view, const at::Tensor& tensor) {
    return detail::run_module_hooks(side, tensor);
  });
}

/// `arguments` are the module and its positional arguments, then the values for `keywords`.
py::object call_in_scope(PyObject* const* arguments, Py_ssize_t count, PyObject* keywords) {
  const py::handle module = arguments[0];
  py::tuple args;
  py::dict kwargs;
  const auto unpack = [&] {
    args = py::tuple(count - 1);
    for (Py_ssize_t i = 1; i < count; ++i) {
      args[i - 1] = py::handle(arguments[i]);
    }
    for (Py_ssize_t i = 0; keywords != nullptr && i < PyTuple_GET_SIZE(keywords); ++i) {
      kwargs[PyTuple_GET_ITEM(keywords, i)] = py::handle(arguments[count + i]);
    }
  };
  if (const PythonModel* model = PythonModel::called_from_part(module)) {
    unpack();
    return model->forward(*detail::current_frame()->session(), args, kwargs);
  }
  if (const auto script = as_script(module)) {
    unpack();
    return call_script_method(*script, "forward", args, kwargs);
  }
  const bool entered = detail::enter_module(module.ptr(), [&] {
    return std::string(py::str(py::type::handle_of(module).attr("__name__")));
  });
  const auto leave = c10::make_scope_exit([entered] {
    if (entered) {
      detail::leave_scope();
    }
  });
  const py::object special = globals->special_calls[py::type::handle_of(module)];
  const bool input_hooks = detail::module_has_hooks(Side::kInput);
  py::object result;
  if (special.is_none() && !input_hooks) {
    result = py::reinterpret_steal<py::object>(
        PyObject_VectorcallMethod(globals->call_impl.ptr(), arguments, count, keywords));
    if (!result) {
      throw py::error_already_set();
    }
  } else {
    unpack();
    if (input_hooks) {
      // A tensor that is given twice, as to self-attention, stays one tensor.
      std::unordered_map<const void*, at::Tensor> hooked;
      const py::tuple both = map_tensors(
          py::make_tuple(args, kwargs), "", [&](std::string_view, const at::Tensor& tensor) {
            at::Tensor& mapped = hooked[tensor.unsafeGetTensorImpl()];
            return mapped.defined() ? mapped
                                    : mapped = detail::run_module_hooks(Side::kInput, tensor);
          });
      args = both[0];
      kwargs = both[1];
    }
    result = special.is_none() ? module.attr(globals->call_impl)(*args, **kwargs)
                               : special(module, args, kwargs);
  }
  return detail::module_has_hooks(Side::kOutput) ? through_hooks(Side::kOutput, result) : result;
}

PyObject* scoped_call(PyObject* /*self*/, PyObject* const* arguments, Py_ssize_t count,
                      PyObject* keywords) {
  try {
    return call_in_scope(arguments, count, keywords).release().ptr();
  } catch (...) {
    py::detail::try_translate_exceptions();
    return nullptr;
  }
}

py::dict own_attributes(PyObject* module) {
  return py::reinterpret_steal<py::dict>(PyObject_GenericGetDict(module, nullptr));
}

// A module that was compiled with `module.compile()` keeps its function under the same name. Inside
// a network it runs eagerly, since compiled kernels skip the dispatcher.
PyObject* get_call(PyObject* module, void* /*closure*/) {
  if (is_tracing()) {
    return PyMethod_New(globals->scoped_call.ptr(), module);
  }
  PyObject* own = PyDict_GetItem(own_attributes(module).ptr(), globals->attribute.ptr());
  return Py_NewRef(own != nullptr ? own : Py_None);
}

int set_call(PyObject* module, PyObject* value, void* /*closure*/) {
  const py::dict attributes = own_attributes(module);
  return value != nullptr ? PyDict_SetItem(attributes.ptr(), globals->attribute.ptr(), value)
                          : PyDict_DelItem(attributes.ptr(), globals->attribute.ptr());
}

void announce_module_calls(const py::type& base, py::object special_calls) {
  static PyMethodDef call{"scoped_call",
                          reinterpret_cast<PyCFunction>(reinterpret_cast<void*>(&scoped_call)),
                          METH_FASTCALL | METH_KEYWORDS, nullptr};
  static PyGetSetDef attribute{kAttribute, &get_call, &set_call, nullptr, nullptr};
  if (!py::hasattr(base, kAttribute)) {
    throw Error("netfold",
                "this version of torch calls its modules in a way that netfold cannot see.");
  }
  globals = new Globals{.scoped_call = PyCFunction_New(&call, nullptr),
                        .special_calls = special_calls.release()};
  base.attr(kAttribute) = py::reinterpret_steal<py::object>(
      PyDescr_NewGetSet(reinterpret_cast<PyTypeObject*>(base.ptr()), &attribute));
}

}  // namespace

void bind_module_calls(py::module_& module) {
  module.def("announce_module_calls", &announce_module_calls);
  module.def("is_tracing", &is_tracing);
  module.def("call_script_method", &call_script_method);
  module.def("save_script_state", &detail::save_script_state);

  using detail::CheckpointRegion;
  py::class_<CheckpointRegion>(module, "CheckpointRegion")
      .def(py::init<>())
      .def("begin", &CheckpointRegion::begin)
      .def("end", &CheckpointRegion::end)
      .def("repeat", [](const CheckpointRegion& region, const py::object& function,
                        const py::tuple& args, const py::dict& kwargs) {
        const CheckpointRegion::Repetition repetition(region);
        return function(*args, **kwargs);
      });
}

}  // namespace netfold::python
