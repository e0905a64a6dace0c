#include "common.h"

namespace netfold::python {
namespace {

/// Each formula takes a dict of the call's arguments, and its result.
std::function<Work(const OperatorCall&)> work_from(const py::object& macs,
                                                   const py::object& pointwise) {
  return [macs = Object(macs), pointwise = Object(pointwise)](const OperatorCall& call) {
    const py::gil_scoped_acquire gil;
    py::dict arguments;
    for (size_t i = 0; i < call.arguments.size(); ++i) {
      arguments[py::str(call.schema.arguments()[i].name())] =
          torch::jit::toPyObject(call.arguments[i]);
    }
    const py::object result = torch::jit::createPyObjectForStack(call.results.vec());
    const auto count = [&](const Object& formula) {
      return formula->is_none() ? 0 : (*formula)(arguments, result).cast<int64_t>();
    };
    return Work{count(macs), count(pointwise)};
  };
}

}  // namespace

void bind_operators(py::module_& module) {
  module.def(
      "register_operator",
      [](const std::string& name, std::string_view metatype,
         const std::map<std::string, int64_t>& weights, const std::vector<std::string>& activations,
         const py::object& macs, const py::object& pointwise,
         const std::optional<std::string>& channels) {
        OperatorInfo info{parse_metatype(metatype)};
        for (const auto& [argument, axis] : weights) {
          info.operands.push_back({argument, [axis](const OperatorCall&, size_t) { return axis; }});
        }
        for (const std::string& argument : activations) {
          info.operands.push_back({argument});
        }
        if (!macs.is_none() || !pointwise.is_none()) {
          info.work = work_from(macs, pointwise);
        }
        if (channels) {
          info.channels = channel_equation(*channels);
        }
        register_operator(name, std::move(info));
      },
      py::arg("name"), py::arg("metatype") = "unknown", py::kw_only(),
      py::arg("weights") = py::dict(), py::arg("activations") = py::list(),
      py::arg("macs") = py::none(), py::arg("pointwise_flops") = py::none(),
      py::arg("channels") = py::none());
}

}  // namespace netfold::python
