#include "common.h"

namespace netfold::python {
namespace {

/// Nodes point into their graph, which each keeps alive.
py::list node_list(const py::object& graph, std::span<const NodeId> ids) {
  py::list nodes;
  for (const NodeId id : ids) {
    nodes.append(py::cast(&graph.cast<const Graph&>()[id],
                          py::return_value_policy::reference_internal, graph));
  }
  return nodes;
}

}  // namespace

void bind_graph(py::module_& module) {
  py::class_<Edge>(module, "Edge")
      .def_readonly("producer", &Edge::producer)
      .def_readonly("output", &Edge::output)
      .def_readonly("port", &Edge::port)
      .def_readonly("shape", &Edge::shape)
      .def_readonly("dtype", &Edge::dtype)
      .def_readonly("carried", &Edge::carried);

  py::class_<TensorSpec>(module, "TensorSpec")
      .def_readonly("shape", &TensorSpec::shape)
      .def_readonly("dtype", &TensorSpec::dtype)
      .def_property_readonly("is_weight",
                             [](const TensorSpec& spec) { return spec.weight != kNoWeight; });
  py::class_<Port, TensorSpec>(module, "Port")
      .def_readonly("present", &Port::present)
      .def_readonly("written", &Port::written)
      .def_readonly("channel_axis", &Port::channel_axis);

  py::class_<Node>(module, "Node")
      .def_readonly("id", &Node::id)
      .def_readonly("address", &Node::address)
      .def_readonly("op", &Node::op)
      .def_property_readonly("scope", [](const Node& node) { return node.scope.str(); })
      .def_property_readonly("module", [](const Node& node) { return node.scope.path(); })
      .def_property_readonly("metatype", [](const Node& node) { return to_string(node.metatype); })
      .def("is_a", [](const Node& node,
                      std::string_view type) { return is_a(node.metatype, parse_metatype(type)); })
      .def_readonly("inputs", &Node::inputs)
      .def_readonly("edges", &Node::edges)
      .def_readonly("ports", &Node::ports)
      .def_readonly("outputs", &Node::outputs)
      .def_readonly("calls", &Node::calls)
      .def_readonly("in_loop", &Node::in_loop)
      .def_readonly("runs_in_eval", &Node::runs_in_eval)
      .def_readonly("runs_in_training", &Node::runs_in_training)
      .def("__repr__", [](const Node& node) { return "Node(" + node.address + ")"; });

  py::class_<Graph>(module, "Graph")
      .def_property_readonly("nodes", &Graph::nodes)
      .def(
          "order",
          [](const py::object& self) { return node_list(self, self.cast<const Graph&>().order()); })
      .def("consumers",
           [](const py::object& self, std::string_view address) {
             const auto& graph = self.cast<const Graph&>();
             std::vector<NodeId> ids;
             for (const Use& use : graph.uses(graph.at(address).id)) {
               ids.push_back(use.node.id);
             }
             ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
             return node_list(self, ids);
           })
      .def("__len__", &Graph::size)
      .def("__contains__", [](const Graph& graph,
                              std::string_view address) { return graph.find(address) != nullptr; })
      .def("__getitem__", &Graph::at, py::return_value_policy::reference_internal)
      .def("_select", [](const py::object& self,
                         const std::vector<NodeId>& ids) { return node_list(self, ids); })
      .def("__iter__", [](const py::object& self) { return py::iter(self.attr("nodes")); })
      .def("to_dot", &Graph::to_dot)
      .def("to_json", &Graph::to_json)
      .def("__repr__",
           [](const Graph& graph) { return "Graph(" + std::to_string(graph.size()) + " nodes)"; });

  py::class_<Comparator> comparator(module, "Comparator");
  comparator.def(py::init([](std::string selector, decltype(Comparator::same) same) {
                   return Comparator{Selector(std::move(selector)), std::move(same)};
                 }),
                 py::arg("selector"), py::arg("same"));
  module.def("compare_shapes", &compare_shapes, py::arg("selector"),
             py::arg("ignored_dimensions") = 1);
}

}  // namespace netfold::python
