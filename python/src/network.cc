#include <netfold/runtime/detail/frame.h>
#include <netfold/runtime/detail/released_weights.h>
#include <pybind11/stl/filesystem.h>

#include "common.h"
#include "process_group.h"
#include "python_algorithm.h"
#include "python_hook.h"
#include "python_model.h"

namespace netfold::python {
namespace {

using Names = std::vector<std::string>;

const PythonModel& model_of(const Network& net) {
  return static_cast<const PythonModel&>(*net.model());
}

/// torch's handler waits until the call has ended, which is too late for a warning that a filter
/// turns into an error to stop it.
class WarnAtOnce : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override {
    const py::gil_scoped_acquire gil;
    if (PyErr_WarnEx(PyExc_UserWarning, warning.msg().c_str(), 2) == 0) {
      return;
    }
    // Others may come from a destructor.
    if (warning.msg().starts_with("[compress]")) {
      throw py::error_already_set();
    }
    PyErr_WriteUnraisable(nullptr);
  }
};

/// Makes a method that takes a Python example out of one that takes an Example.
template <typename Method>
auto on_example(Method method) {
  return [method](Network& net, const py::object& form) {
    const Example example = model_of(net).to_example(form);
    const py::gil_scoped_release released;
    return (net.*method)(example);
  };
}

Network make_network(const py::object& adapter, const py::list& forms, Names ignored, Names targets,
                     Names iteration_scopes, bool fold_loops, bool record_training,
                     std::vector<Comparator> comparators, std::function<void(Graph)> on_recorded) {
  const auto model = std::make_shared<PythonModel>(adapter);
  WrapOptions options{.ignored_scopes = std::move(ignored),
                      .target_scopes = std::move(targets),
                      .iteration_scopes = std::move(iteration_scopes),
                      .fold_loops = fold_loops,
                      .record_training = record_training,
                      .comparators = std::move(comparators)};
  if (on_recorded) {
    options.on_recorded = std::move(on_recorded);
  }
  const Example example = model->to_example(forms[0]);
  for (size_t i = 1; i < forms.size(); ++i) {
    options.more_examples.push_back(model->to_example(forms[i]));
  }
  const py::gil_scoped_release released;
  return {model, example, std::move(options)};
}

/// `forms` makes an iterator over examples each time that it is called.
Data data_from(const Network& net, const py::object& forms) {
  if (forms.is_none()) {
    return {};
  }
  return Data([model = net.model(), forms = Object(forms)](const auto& visit) {
    const py::gil_scoped_acquire gil;
    for (const py::handle form : (*forms)()) {
      const Example example = static_cast<const PythonModel&>(*model).to_example(
          py::reinterpret_borrow<py::object>(form));
      const py::gil_scoped_release released;
      if (!visit(example)) {
        return;
      }
    }
  });
}

/// Shows the collector the hooks and the model, which may refer to their network.
int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!py::detail::is_holder_constructed(self)) {
    return 0;
  }
  const auto& net = py::handle(self).cast<const Network&>();
  for (const Hook* hook : net.hooks().held_alone()) {
    PyObject* held = held_by(*hook).ptr();
    Py_VISIT(held);
  }
  // One further holder of the network's state is the pointer that is asked for here.
  const bool alone = net.ptr().use_count() == 2 && net.model().use_count() == 1;
  for (const auto& algorithm : net.algorithms()) {
    if (net.ptr().use_count() == 2 && algorithm.use_count() == 1) {
      PyObject* held = held_by(*algorithm).ptr();
      Py_VISIT(held);
    }
  }
  return alone ? model_of(net).traverse(visit, arg) : 0;
}

}  // namespace

void bind_network(py::module_& module) {
  const py::custom_type_setup collectable([](PyHeapTypeObject* heap) {
    heap->ht_type.tp_flags |= Py_TPFLAGS_HAVE_GC;
    heap->ht_type.tp_traverse = &traverse;
  });
  py::class_<Network>(module, "Network", collectable)
      .def(py::init(&make_network))
      .def("forward",
           [](const Network& net, const py::tuple& args, const py::dict& kwargs) {
             OutputListener listener = model_of(net).announce(net, args, kwargs);
             detail::Session session{net.tracer()};
             return model_of(net).forward(session, args, kwargs, std::move(listener));
           })
      .def("call_part",
           [](const Network& net, const py::object& function, const py::tuple& args,
              const py::dict& kwargs) {
             detail::Session session{net.tracer()};
             return model_of(net).call_part(session, function, args, kwargs);
           })
      .def("train", [](const Network& net, bool on) { net->train(on); })
      .def("graph", &Network::graph)
      .def("compressed_graph", &Network::compressed_graph, ReleaseGil())
      .def("cost", &Network::cost, ReleaseGil())
      .def("report", &Network::report, ReleaseGil())
      .def("input_infos", &Network::input_infos)
      .def("release_float_weights", &Network::release_float_weights, ReleaseGil())
      .def("dummy_forward", &Network::dummy_forward, ReleaseGil())
      .def("dry_run", on_example(&Network::dry_run))
      .def("explain", on_example(&Network::explain))
      .def("record", on_example(&Network::record))
      .def("rebuild_graph", &Network::rebuild_graph, ReleaseGil())
      .def("unseen", &Network::unseen)
      .def(
          "insertion_points",
          [](const Network& net, std::optional<std::string> selector,
             const std::optional<std::string>& kind, const std::optional<std::string>& metatype,
             std::optional<Pattern> pattern, bool outside_weighted_layers) {
            return net.insertion_points(
                {std::move(selector), kind ? std::optional(parse_point_kind(*kind)) : std::nullopt,
                 metatype ? std::optional(parse_metatype(*metatype)) : std::nullopt,
                 std::move(pattern), outside_weighted_layers});
          },
          ReleaseGil())
      .def("register_insertion_command", &Network::register_insertion_command)
      .def("register_algorithm",
           [](Network& net, py::object builder, py::object present) {
             net.register_algorithm(python_builder(std::move(builder), std::move(present)));
           })
      .def("commit", &Network::commit, ReleaseGil())
      .def("hooks", &Network::hooks)
      .def("copy_onto",
           [](const Network& net, const py::object& adapter) {
             const auto model = std::make_shared<PythonModel>(adapter);
             const py::gil_scoped_release released;
             return detail::copy_with_algorithms(net, model);
           })
      .def("compress", [](Network& net, const Config& config, const py::object& forms,
                          const py::object& group, const py::object& measure) {
        const Data data = data_from(net, forms);
        const ProcessGroup ranks = process_group_from(net, group);
        const Metric metric = [&measure] {
          const py::gil_scoped_acquire gil;
          return interruptible([&] { return measure().cast<double>(); });
        };
        WarnAtOnce warnings;
        const c10::WarningUtils::WarningHandlerGuard guard(&warnings);
        const py::gil_scoped_release released;
        return compress(net, config, data, measure.is_none() ? nullptr : metric, ranks);
      });

  module.def("is_released", &detail::is_released);
  module.def("make_example", [](const Config& config, at::Device device) {
    const Example example = make_example(config, device);
    std::vector<at::Tensor> args;
    for (const c10::IValue& value : example.args) {
      args.push_back(value.toTensor());
    }
    std::map<std::string, at::Tensor> kwargs;
    for (const auto& [keyword, value] : example.kwargs) {
      kwargs.emplace(keyword, value.toTensor());
    }
    return std::pair(args, kwargs);
  });
}

}  // namespace netfold::python
