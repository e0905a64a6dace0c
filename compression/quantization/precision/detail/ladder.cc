#include <netfold/compression/quantization/precision/detail/ladder.h>
#include <netfold/graph/detail/call_classes.h>

namespace netfold::detail {
namespace {

/// In the order of Installation::parts.
std::vector<Placement*> placements_of(Calibration& seen) {
  std::vector<Placement*> placements;
  const auto add = [&](auto& each) { placements.push_back(&each.placement); };
  std::ranges::for_each(seen.activations, add);
  std::ranges::for_each(seen.weights, add);
  return placements;
}

}  // namespace

Ladder::Ladder(const Network& net, const QuantizationSettings& settings, std::vector<int> bits,
               Calibration seen)
    : net_(net), bits_(std::move(bits)), seen_(std::move(seen)) {
  const Graph graph = net.graph();
  const std::vector<Placement*> placements = placements_of(seen_);
  CallClasses classes(placements.size());
  std::map<NodeId, int32_t> first_at;
  for (int32_t part = 0; std::cmp_less(part, placements.size()); ++part) {
    for (const PortId& port : placements[part]->ports) {
      classes.unite(first_at.try_emplace(port.node, part).first->second, part);
    }
  }
  std::map<int32_t, size_t> unit_of;
  for (const auto& [node, part] : first_at) {
    if (unit_of.try_emplace(classes.root(part), units_.size()).second) {
      units_.push_back({graph[node].address});
    }
  }
  for (int32_t part = 0; std::cmp_less(part, placements.size()); ++part) {
    Unit& unit = units_[unit_of.at(classes.root(part))];
    unit.parts.push_back(part);
    unit.bits = std::min(unit.bits, placements[part]->spec.bits);
  }
  for (size_t rung = 0; rung < float_rung(); ++rung) {
    rungs_.push_back(plan_installation(net, settings, calibration(Choice(units(), rung))));
  }
}

std::optional<int> Ladder::bits(size_t unit, size_t rung) const {
  if (rung == float_rung()) {
    return std::nullopt;
  }
  return std::max(units_[unit].bits, rung == 0 ? 0 : bits_[rung - 1]);
}

bool Ladder::differs(size_t unit, size_t rung) const {
  return rung == 0 || bits(unit, rung) != bits(unit, rung - 1);
}

Network Ladder::network(const Choice& choice) const {
  Network fork = net_.fork();
  for (size_t unit = 0; unit < units(); ++unit) {
    for (const size_t part : units_[unit].parts) {
      if (choice[unit] != float_rung()) {
        rungs_[choice[unit]].parts[part].queue_on(fork);
      }
    }
  }
  fork.commit();
  return fork;
}

Calibration Ladder::calibration(const Choice& choice) const {
  Calibration seen = seen_;
  const std::vector<Placement*> placements = placements_of(seen);
  for (size_t unit = 0; unit < units(); ++unit) {
    for (const size_t part : units_[unit].parts) {
      Placement& placement = *placements[part];
      if (const std::optional<int> least = bits(unit, choice[unit])) {
        placement.spec.bits = std::max(placement.spec.bits, std::min(*least, placement.max_bits));
      } else {
        for (const PortId& port : std::exchange(placement.ports, {})) {
          seen.reasons.emplace(port.node, "accuracy_aware found it too sensitive");
        }
      }
    }
  }
  const auto is_gone = [](const auto& each) { return each.placement.ports.empty(); };
  std::erase_if(seen.activations, is_gone);
  std::erase_if(seen.weights, is_gone);
  return seen;
}

}  // namespace netfold::detail
