#include <pybind11/stl/filesystem.h>

#include "python_model.h"

namespace netfold::python {
namespace {

using Axis = std::optional<int64_t>;

Example example_of(const Network& net, const py::object& form) {
  return static_cast<const PythonModel&>(*net.model()).to_example(form);
}

template <typename Deployed>
Comparison compare_with(const Network& net, const py::object& form, const Deployed& deployed,
                        std::optional<double> min_snr_db) {
  const Example example = example_of(net, form);
  const py::gil_scoped_release released;
  return compare(net, example, deployed, {min_snr_db.value_or(CompareOptions().min_snr_db)});
}

void bind_program(py::module_& module) {
  py::class_<TensorSignature>(module, "TensorSignature")
      .def_readonly("name", &TensorSignature::name)
      .def_readonly("dtype", &TensorSignature::dtype)
      .def_readonly("shape", &TensorSignature::shape)
      .def("__repr__", [](const TensorSignature& tensor) {
        return c10::str(tensor.name, ": ", std::string(py::str(py::cast(tensor.dtype))), "[",
                        c10::Join(", ", tensor.shape), "]");
      });
  py::class_<FloatOperator>(module, "FloatOperator")
      .def_readonly("address", &FloatOperator::address)
      .def_readonly("op", &FloatOperator::op)
      .def_readonly("reason", &FloatOperator::reason)
      .def("__repr__", [](const FloatOperator& call) {
        return c10::str(call.address, " (", call.op, "): ", call.reason);
      });
  py::class_<Program>(module, "Program")
      .def("run", &Program::run, ReleaseGil())
      .def("inputs", &Program::inputs)
      .def("outputs", &Program::outputs)
      .def("float_operators", &Program::float_operators)
      .def("save", &Program::save, ReleaseGil());
  module.def("load_program", &load_program, ReleaseGil());
  module.def("freeze", [](const Network& net, const py::object& form, const DynamicAxes& axes) {
    const Example example = example_of(net, form);
    const py::gil_scoped_release released;
    return freeze(net, example, axes);
  });
}

void bind_comparison(py::module_& module) {
  py::class_<LayerMatch>(module, "LayerMatch")
      .def_readonly("name", &LayerMatch::name)
      .def_readonly("snr_db", &LayerMatch::snr_db)
      .def("__repr__",
           [](const LayerMatch& match) { return c10::str(match.name, ": ", match.snr_db, " dB"); });
  py::class_<Comparison>(module, "Comparison")
      .def_readonly("layers", &Comparison::layers)
      .def_readonly("first_divergence", &Comparison::first_divergence);
  module.def("compare", &compare_with<Program>);
  module.def("compare", &compare_with<Runner>);
}

}  // namespace

void bind_deploy(py::module_& module) {
  py::class_<DynamicAxes>(module, "DynamicAxes")
      .def(py::init([](Axis batch, Axis sequence,
                       const std::map<std::string, std::pair<Axis, Axis>>& inputs) {
        DynamicAxes axes{batch, sequence};
        for (const auto& [name, pair] : inputs) {
          axes.inputs[name] = {pair.first, pair.second};
        }
        return axes;
      }));
  module.def("export_onnx", [](const Network& net, const py::object& form,
                               const std::filesystem::path& path, const DynamicAxes& axes,
                               std::optional<uint64_t> external_data_above) {
    const Example example = example_of(net, form);
    ExportOptions options{axes};
    options.external_data_above = external_data_above.value_or(options.external_data_above);
    const py::gil_scoped_release released;
    export_onnx(net, example, path, options);
  });
  bind_program(module);
  bind_comparison(module);
}

}  // namespace netfold::python
