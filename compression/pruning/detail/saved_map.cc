#include <ATen/ops/tensor.h>
#include <netfold/compression/pruning/detail/saved_map.h>

namespace netfold::detail {
namespace {

Bounds below(size_t count, double least = 0) {
  return {.min = least, .max = static_cast<double>(count) - 1};
}

/// Long lists are tensors, to keep the file's header small.
std::vector<int32_t> numbers(const Restored& saved, std::string_view key, Bounds bounds) {
  const at::Tensor tensor = saved.tensor(key, at::kInt).cpu().contiguous();
  std::vector<int32_t> values(tensor.const_data_ptr<int32_t>(),
                              tensor.const_data_ptr<int32_t>() + tensor.numel());
  if (std::ranges::any_of(values, [&](int32_t n) { return n < bounds.min || n > bounds.max; })) {
    saved.fail(key, "has a number that is out of range");
  }
  return values;
}

void restore_units(const Restored& saved, ChannelMap& map) {
  map.reasons = saved.strings("reasons");
  const std::vector<int32_t> reasons =
      numbers(saved, "unit_reasons", below(map.reasons.size(), -1));
  const std::vector<int32_t> needs = numbers(saved, "needs_values", below(2));
  if (needs.size() != reasons.size()) {
    saved.fail("needs_values", "must have an entry for each unit");
  }
  for (size_t unit = 0; unit < reasons.size(); ++unit) {
    map.units.push_back({reasons[unit], needs[unit] != 0});
  }
  const std::vector<int32_t> channels =
      numbers(saved, "channels", below(map.units.size(), kNoUnit));
  std::span<const int32_t> left = channels;
  for (const int64_t size : saved.integers("axis_sizes", {.min = 1})) {
    if (size > std::ssize(left)) {
      saved.fail("axis_sizes", "add up to more than the channels");
    }
    map.axes.emplace_back(left.begin(), left.begin() + size);
    left = left.subspan(size);
  }
}

}  // namespace

Fields save_map(const ChannelMap& map, const Graph& graph) {
  std::vector<int32_t> reasons;
  std::vector<int32_t> needs;
  for (const auto& [reason, needs_values] : map.units) {
    reasons.push_back(reason);
    needs.push_back(needs_values ? 1 : 0);
  }
  std::vector<int32_t> channels;
  std::vector<int64_t> sizes;
  for (const std::vector<Unit>& axis : map.axes) {
    channels.insert(channels.end(), axis.begin(), axis.end());
    sizes.push_back(std::ssize(axis));
  }
  std::vector<Fields> places;
  for (const auto& [name, layout] : map.weights) {
    for (const AxisPlace& place : layout) {
      places.push_back({{"weight", name},
                        {"axis", int64_t{place.axis}},
                        {"dim", place.dim},
                        {"groups", place.groups},
                        {"makes", place.makes},
                        {"reads", place.reads}});
    }
  }
  std::vector<Fields> layers;
  for (const ChannelMap::Layer& layer : map.layers) {
    layers.push_back({{"node", graph[layer.node].address}, {"axis", int64_t{layer.axis}}});
  }
  std::vector<Fields> balances;
  for (const auto& [axis, parts, address] : map.balances) {
    balances.push_back({{"node", address}, {"axis", int64_t{axis}}, {"parts", parts}});
  }
  std::vector<Fields> terms;
  for (const auto& [node, macs, axes] : map.terms) {
    terms.push_back({{"node", graph[node].address},
                     {"macs", macs},
                     {"axes", std::vector<int64_t>(axes.begin(), axes.end())}});
  }
  return {{"reasons", map.reasons},
          {"unit_reasons", at::tensor(reasons)},
          {"needs_values", at::tensor(needs)},
          {"channels", at::tensor(channels)},
          {"axis_sizes", sizes},
          {"places", places},
          {"layers", layers},
          {"balances", balances},
          {"terms", terms}};
}

ChannelMap restore_map(const Restored& saved, const Graph& graph) {
  ChannelMap map;
  restore_units(saved, map);
  const auto axis_of = [&](const Restored& entry) {
    return static_cast<AxisIndex>(entry.integer("axis", below(map.axes.size())));
  };
  const auto divisor_of = [&](const Restored& entry, std::string_view key) {
    const int64_t parts = entry.integer(key, {.min = 1});
    if (std::ssize(map.axes[axis_of(entry)]) % parts != 0) {
      entry.fail(key, "does not divide the axis");
    }
    return parts;
  };
  for (const Restored& place : saved.children("places")) {
    map.weights[place.string("weight")].push_back({axis_of(place), place.integer("dim", {.min = 0}),
                                                   divisor_of(place, "groups"),
                                                   place.boolean("makes"), place.boolean("reads")});
  }
  std::vector<bool> made(map.units.size());
  for (const Restored& layer : saved.children("layers")) {
    map.layers.push_back({graph.at(layer.string("node")).id, axis_of(layer)});
    for (const Unit unit : map.axes[map.layers.back().axis]) {
      if (unit != kNoUnit) {
        made[unit] = true;
      }
    }
  }
  if (std::ranges::contains(made, false)) {
    saved.fail("layers", "do not make all the channels");
  }
  for (const Restored& balance : saved.children("balances")) {
    map.balances.push_back(
        {axis_of(balance), divisor_of(balance, "parts"), balance.string("node")});
  }
  for (const Restored& term : saved.children("terms")) {
    const std::vector<int64_t> axes = term.integers("axes", below(map.axes.size()));
    map.terms.push_back({graph.at(term.string("node")).id,
                         term.integer("macs", {.min = 1}),
                         {axes.begin(), axes.end()}});
  }
  return map;
}

}  // namespace netfold::detail
