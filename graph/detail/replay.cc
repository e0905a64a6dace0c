#include <netfold/graph/detail/list_ports.h>
#include <netfold/graph/detail/replay.h>

namespace netfold::detail {

Origin Replay::origin_of(Value value) const {
  if (!value.is_node()) {
    return {value, value};
  }
  Origin origin = origins_[value.node];
  const bool own_source = origin.source == origin.producer;
  if (origin.producer.is_node()) {
    origin.producer.output = value.output;
  }
  if (own_source && !is_transparent(trace_.calls[value.node].node.metatype)) {
    origin.source = origin.producer;
  }
  return origin;
}

const Call& Replay::next() {
  const TracedCall& traced = trace_.calls[origins_.size()];
  inputs_.clear();
  ports_.clear();
  ListPorts list_ports;
  int32_t list = -1;
  int32_t shared = 0;
  for (const TracedInput& input : traced.inputs) {
    const Origin origin = origin_of(input.producer);
    const int32_t fresh = input.port - shared;
    if (input.list != list) {
      list = input.list;
      list_ports = {};
    }
    ports_.push_back(list < 0 ? fresh
                              : list_ports.place(origin.producer, input.producer.node, fresh));
    if (ports_.back() == fresh) {
      inputs_.push_back(
          {origin, fresh, std::max(input.producer.node, -1), traced.node.ports[input.port].shape});
    } else {
      ++shared;
    }
  }
  call_ = {traced.key, traced.anchor, inputs_, is_transparent(traced.node.metatype)};
  return call_;
}

void Replay::produced(Value made) {
  const bool looks_through = call_.transparent && !inputs_.empty();
  origins_.push_back({made, looks_through ? inputs_[0].origin.source : made});
}

std::vector<Match> follow(Matcher& matcher, const Trace& trace) {
  std::vector<Match> matches;
  matches.reserve(trace.calls.size());
  Replay replay(trace);
  while (matches.size() < trace.calls.size()) {
    const Call& call = replay.next();
    matches.push_back(matcher.match(call));
    replay.produced(matcher.origin(call, matches.back(), 0).producer);
  }
  return matches;
}

}  // namespace netfold::detail
