#include "common.h"

namespace netfold::python {

void bind_queries(py::module_& module) {
  py::class_<Pattern>(module, "Pattern")
      .def(py::init([](std::string_view text, const py::kwargs& functions) {
             Pattern::Predicates predicates;
             for (const auto& [name, function] : functions) {
               predicates.emplace(
                   py::str(name),
                   [test = Object(py::reinterpret_borrow<py::object>(function))](const Node& node) {
                     const py::gil_scoped_acquire gil;
                     return static_cast<bool>(py::bool_((*test)(Node(node))));
                   });
             }
             return Pattern(text, predicates);
           }),
           py::arg("text"), py::pos_only());

  py::class_<Block>(module, "Block")
      .def_readonly("nodes", &Block::nodes)
      .def_readonly("inputs", &Block::inputs)
      .def_readonly("output", &Block::output)
      .def("__repr__", [](const Block& block) {
        return c10::str("Block(", block.nodes.size(), " nodes, output=", block.output, ")");
      });

  using Kind = PointVertex::Kind;
  py::class_<PointVertex>(module, "PointVertex")
      .def_property_readonly(
          "kind",
          [](const PointVertex& vertex) {
            return vertex.kind == Kind::kOperator ? "operator" : to_string(point_of(vertex)->kind);
          })
      .def_property_readonly("point", &point_of)
      .def_readonly("address", &PointVertex::address)
      .def_readonly("port", &PointVertex::port)
      .def_readonly("shape", &PointVertex::shape)
      .def_readonly("nodes", &PointVertex::nodes)
      .def_readonly("inputs", &PointVertex::inputs);

  py::class_<HookInfo>(module, "HookInfo")
      .def_readonly("module", &HookInfo::module)
      .def_readonly("point", &HookInfo::point)
      .def_property_readonly("kind",
                             [](const HookInfo& info) { return to_string(info.point.kind); })
      .def_readonly("name", &HookInfo::name)
      .def_readonly("priority", &HookInfo::priority)
      .def_readonly("owner", &HookInfo::owner)
      .def("__repr__", [](const HookInfo& info) {
        return c10::str("HookInfo(", info.name, " at ", info.point, ")");
      });

  // Nodes are given by their ids, which the package looks up in the graph.
  module.def(
      "find",
      [](const Network& net, const Pattern& pattern, bool fusable) {
        std::vector<std::vector<NodeId>> matches;
        std::ranges::transform(net.find(pattern, {fusable}), std::back_inserter(matches),
                               &PatternMatch::nodes);
        return matches;
      },
      ReleaseGil());
  module.def("nodes_of", &Network::nodes_of, ReleaseGil());
  module.def("blocks", &Network::blocks, ReleaseGil());
  module.def(
      "point_graph", [](const Network& net, bool merge) { return net.point_graph({merge}); },
      ReleaseGil());
  module.def("modules_of_type", &Network::modules_of_type);
  module.def("in_weighted_layer", &Network::in_weighted_layer);
  module.def("fold_batch_norm", &fold_batch_norm, ReleaseGil());
}

}  // namespace netfold::python
