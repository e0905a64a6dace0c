#include <c10/core/InferenceMode.h>
#include <netfold/compression/pruning/detail/channel_mask.h>
#include <netfold/compression/pruning/detail/groups.h>
#include <netfold/compression/pruning/detail/narrowing.h>
#include <netfold/compression/pruning/detail/rehearsal.h>
#include <netfold/compression/pruning/shrink.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/network_state.h>
#include <netfold/runtime/hooks/forward_hook.h>
#include <netfold/runtime/hooks/packed_hook.h>
#include <netfold/runtime/suspend_tracing.h>

namespace netfold {

std::string MaskedGroup::str() const {
  return "the channels of " + absl::StrJoin(layers, ", ") + " stay masked: " + reason;
}

namespace detail {
namespace {

std::string first_line(const std::exception& error) {
  const std::string_view text = error.what();
  return std::string(text.substr(0, text.find('\n')));
}

/// A fork of `net` with all that the shrunk network is to have.
Network source_for(const Network& net) {
  Network source = net.fork();
  const auto state = std::static_pointer_cast<NetworkState>(source.ptr());
  state->on_recorded = std::static_pointer_cast<NetworkState>(net.ptr())->on_recorded;
  // A teacher serves the controller of `net`, and has weights of the old shapes.
  state->change_hooks(
      [](const Snapshot& /*snapshot*/, std::vector<InsertionCommand>& commands) {
        std::erase_if(commands, [](const InsertionCommand& command) {
          return dynamic_cast<const ForwardHook*>(command.hook.get()) != nullptr;
        });
      },
      Detach::kNo);
  return source;
}

/// Takes out as many groups as pass the check, halving those that fail together.
class Search {
 public:
  explicit Search(const Network& net) : source_(source_for(net)) {
    const Network probe = without_rounding(source_);
    analysis_ = analyse_channels(probe, {.examples = net.examples().size(), .bare = false});
    if (analysis_.runs.front().outputs.empty()) {
      throw Error("shrink",
                  "netfold sees no tensor in what the model returns, so it cannot check a shrunk "
                  "one. Return the outputs from forward_fn, or give wrap_inputs for their type.");
    }
    // The analysis may have recorded train mode.
    source_.tracer()->update([recorded = probe.tracer()->snapshot()](Snapshot& next) {
      next.paths = recorded->paths;
      next.seen = recorded->seen;
      next.training_recorded = recorded->training_recorded;
    });
    removed_.resize(analysis_.map.units.size());
  }

  Network run() {
    const ChannelMap& map = analysis_.map;
    const std::vector<Group> groups = connect(map, masked_units(map, channel_masks(source_)));
    if (const std::optional<std::string> failure = attempt(groups)) {
      if (const auto regardless = groups.empty() ? failure : attempt({})) {
        throw Error("shrink", "even a copy with all its channels fails the check: " + *regardless);
      }
      divide(groups, *failure);
    }
    note_held_groups();
    return *best_;
  }

  std::vector<MaskedGroup> masked;

 private:
  /// Adds the groups to those that are out, or gives the reason why they cannot go.
  std::optional<std::string> attempt(std::span<const Group> groups) {
    Removed removed = removed_;
    for (const Group& group : groups) {
      for (const Unit unit : group.cells[0]) {
        removed[unit] = true;
      }
    }
    try {
      const Network shrunk = narrowed_copy(source_, analysis_, removed);
      rehearse(shrunk, analysis_, removed);
      best_ = shrunk;
    } catch (const std::bad_alloc&) {
      throw;
    } catch (const std::exception& error) {
      return first_line(error);
    }
    removed_ = std::move(removed);
    return std::nullopt;
  }

  void divide(std::span<const Group> groups, const std::string& failure) {
    if (groups.size() == 1) {
      note_masked(groups[0], failure);
      return;
    }
    for (const auto half : {groups.first(groups.size() / 2), groups.subspan(groups.size() / 2)}) {
      if (const std::optional<std::string> own = attempt(half)) {
        divide(half, *own);
      }
    }
  }

  /// A path that was recorded after the masks were made may need channels that they remove.
  void note_held_groups() {
    ChannelMap freed = analysis_.map;
    for (ChannelMap::UnitInfo& unit : freed.units) {
      unit.reason = -1;
    }
    Removed held = masked_units(freed, channel_masks(source_));
    std::vector<bool> read(held.size());
    for (const auto& [name, layout] : freed.weights) {
      for (const AxisPlace& place : layout) {
        for (const Unit unit : freed.axes[place.axis]) {
          if (place.reads && unit != kNoUnit) {
            read[unit] = true;
          }
        }
      }
    }
    for (Unit unit = 0; unit < std::ssize(held); ++unit) {
      held[unit] = held[unit] && read[unit] && !analysis_.map.is_free(unit);
    }
    for (const Group& group : connect(freed, held)) {
      note_masked(group, freed.reasons[analysis_.map.units[group.cells[0][0]].reason]);
    }
  }

  void note_masked(const Group& group, const std::string& reason) {
    const Graph graph = source_.graph();
    masked.push_back({{}, reason});
    for (const size_t layer : group.layers) {
      masked.back().layers.push_back(graph[analysis_.map.layers[layer].node].address);
    }
  }

  Network source_;
  Analysis analysis_;
  Removed removed_;
  std::optional<Network> best_;
};

}  // namespace

Network shrink_network(const Network& net, const ShrinkOptions& options) {
  const SuspendTracing suspended;
  const c10::InferenceMode trainable(false);
  const at::NoGradGuard no_grad;
  net.require_example("shrink");
  for (const InsertionCommand& command : net.hooks().list()) {
    if (dynamic_cast<const PackedHook*>(command.hook.get()) != nullptr) {
      throw Error("shrink", "the weight of " + command.point.address +
                                " is packed. Shrink first, and compress the weights after that.");
    }
  }
  Search search(net);
  Network shrunk = search.run();
  for (const MaskedGroup& group : search.masked) {
    if (options.on_masked) {
      options.on_masked(group);
    } else {
      TORCH_WARN("[shrink] ", group.str());
    }
  }
  return shrunk;
}

}  // namespace detail
}  // namespace netfold
