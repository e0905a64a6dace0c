#include <netfold/compression/checkpoint/detail/saved_corrections.h>

namespace netfold::detail {
namespace {

template <typename T>
std::map<NodeId, T> in_order(const absl::flat_hash_map<NodeId, T>& by_node) {
  return {by_node.begin(), by_node.end()};
}

}  // namespace

Fields saved_corrections(const Corrections& corrections) {
  std::vector<Fields> sizes;
  for (const auto& [node, own] : in_order(corrections.sizes)) {
    for (const auto& [argument, element, values] : own) {
      std::vector<Fields> pairs;
      for (const auto& [passed, needed] : values) {
        pairs.push_back({{"passed", passed}, {"needed", needed}});
      }
      sizes.push_back(
          {{"node", node}, {"argument", argument}, {"element", element}, {"values", pairs}});
    }
  }
  std::vector<Fields> slices;
  for (const auto& [node, slice] : in_order(corrections.slices)) {
    slices.push_back(
        {{"node", node}, {"dim", slice.dim}, {"length", slice.length}, {"end", slice.end}});
  }
  return {{"sizes", std::move(sizes)}, {"slices", std::move(slices)}};
}

Corrections restore_corrections(const Restored& saved, const Graph& graph) {
  const auto node_of = [&](const Restored& each, double first) {
    return static_cast<NodeId>(
        each.integer("node", {first, static_cast<double>(graph.size()) - 1}));
  };
  Corrections corrections;
  for (const Restored& each : saved.children("sizes")) {
    Correction& correction = corrections.sizes[node_of(each, 0)].emplace_back();
    correction.argument = each.string("argument");
    correction.element = each.integer("element", {.min = -1});
    for (const Restored& pair : each.children("values")) {
      correction.values.emplace_back(pair.integer("passed"), pair.integer("needed"));
    }
    if (correction.values.empty()) {
      each.fail("values", "is empty");
    }
  }
  for (const Restored& each : saved.children("slices")) {
    corrections.slices[node_of(each, -1)] = {each.integer("dim", {.min = 0}),
                                             each.integer("length"), each.integer("end")};
  }
  return corrections;
}

}  // namespace netfold::detail
