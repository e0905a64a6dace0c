#include "process_group.h"

#include <torch/csrc/distributed/c10d/ProcessGroup.hpp>

#include "python_model.h"

namespace netfold::python {

ProcessGroup process_group_from(const Network& net, const py::object& group) {
  if (group.is_none()) {
    return {};
  }
  ProcessGroup result(group.cast<c10d::ProcessGroup&>());
  result.foreign_examples.pack = [](const Example& example) {
    const py::gil_scoped_acquire gil;
    const auto& form = *std::static_pointer_cast<py::object>(example.foreign);
    return helper("distributed", "pack")(form).cast<std::string>();
  };
  result.foreign_examples.unpack = [model = net.model()](const std::string& bytes,
                                                         at::Device device) {
    const py::gil_scoped_acquire gil;
    return static_cast<const PythonModel&>(*model).to_example(
        helper("distributed", "unpack")(py::bytes(bytes), device));
  };
  return result;
}

}  // namespace netfold::python
