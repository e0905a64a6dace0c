#include <pybind11/stl/filesystem.h>

#include "common.h"
#include "python_model.h"

namespace netfold::python {

void bind_checkpoint(py::module_& module) {
  module.def(
      "save",
      [](const Network& net, const std::filesystem::path& path, bool skip_custom) {
        save(net, path, {skip_custom});
      },
      ReleaseGil());
  module.def("strip", &strip, ReleaseGil());
  module.def("load",
             [](const py::object& adapter, const std::filesystem::path& path,
                std::vector<Comparator> comparators, std::function<void(Graph)> on_recorded) {
               const std::shared_ptr<Model> model = std::make_shared<PythonModel>(adapter);
               LoadOptions options{.comparators = std::move(comparators)};
               if (on_recorded) {
                 options.on_recorded = std::move(on_recorded);
               }
               const auto [net, controller] = [&] {
                 const py::gil_scoped_release released;
                 return load(model, path, options);
               }();
               return py::make_tuple(static_cast<const PythonModel&>(*net.model()).adapter(),
                                     Network(net), Controller(controller));
             });
}

}  // namespace netfold::python
