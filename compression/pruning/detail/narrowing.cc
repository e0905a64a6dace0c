#include <ATen/ops/cat.h>
#include <ATen/ops/tensor.h>
#include <netfold/compression/pruning/detail/channel_mask.h>
#include <netfold/compression/pruning/detail/narrowing.h>
#include <netfold/compression/quantization/quantizer.h>
#include <netfold/compression/sparsity/detail/learned_mask.h>
#include <netfold/runtime/detail/network_state.h>
#include <netfold/runtime/models/resized_model.h>

namespace netfold::detail {
namespace {

/// The tensor that a hook's state is laid out along.
struct Hooked {
  Shape shape;
  Layout layout;
  std::optional<int64_t> channel_axis = std::nullopt;
};

class Narrower {
 public:
  Narrower(const Network& net, const Analysis& analysis, const Removed& removed)
      : graph_(net.graph()),
        tree_(net.modules()),
        analysis_(analysis),
        map_(analysis.map),
        removed_(removed) {}

  Weights weights() const {
    Weights weights;
    for (const WeightInfo& weight : tree_->weights()) {
      if (weight.tensor.defined()) {
        const at::Tensor original = weight.tensor.detach();
        const at::Tensor smaller = narrow(original, layout_of(weight.name));
        weights[weight.name] = (smaller.is_same(original) ? original.clone() : smaller)
                                   .set_requires_grad(weight.tensor.requires_grad());
      }
    }
    return weights;
  }

  /// Cuts down the state of a hook that was copied for the new network. Returns false if the hook
  /// has no place there.
  bool fit(InsertionCommand& command) {
    if (const auto* mask = dynamic_cast<const ChannelMask*>(command.hook.get())) {
      command.hook = remainder(*mask, layout_of(command.point.address));
      return command.hook != nullptr;
    }
    if (dynamic_cast<const WorkShares*>(command.hook.get()) != nullptr) {
      return false;
    }
    if (auto* learned = dynamic_cast<LearnedMask*>(command.hook.get())) {
      learned->freeze();  // No controller's loss holds it to its level any more.
    }
    if (fitted_.insert(command.hook.get()).second) {
      const Hooked hooked = hooked_by(command);
      for (const auto& state : {command.hook->parameters(), command.hook->buffers()}) {
        for (const at::Tensor& tensor : state) {
          if (tensor.defined()) {
            tensor.set_data(narrow(tensor.detach(), layout_of(tensor, *command.hook, hooked)));
          }
        }
      }
    }
    return true;
  }

 private:
  Layout layout_of(const std::string& weight) const {
    const auto found = map_.weights.find(weight);
    return found == map_.weights.end() ? Layout() : found->second;
  }

  Hooked hooked_by(const InsertionCommand& command) const {
    const InsertionPoint& point = command.point;
    if (point.kind == PointKind::kWeight) {
      return {tree_->weights()[tree_->find_weight(point.address)].tensor.sizes().vec(),
              layout_of(point.address), 0};
    }
    const Node* node = point.on_operator() ? graph_.find(point.address) : nullptr;
    const auto layouts = analysis_.nodes.find(node == nullptr ? kNoNode : node->id);
    if (layouts == analysis_.nodes.end()) {
      return {};
    }
    const auto among = [](const std::map<int, Layout>& all, int index) {
      return all.contains(index) ? all.at(index) : Layout();
    };
    // What a hook on a whole call holds, such as a bias, goes with the result.
    const bool on_call = dynamic_cast<const CallHook*>(command.hook.get()) != nullptr;
    if (on_call || point.kind == PointKind::kOperatorPost) {
      const int output = on_call ? 0 : point.port;
      return {node->outputs[output].shape, among(layouts->second.outputs, output)};
    }
    const Port& port = node->ports[point.port];
    return {port.shape, among(layouts->second.ports, point.port), port.channel_axis};
  }

  /// State is taken to broadcast against the hooked tensor or, if it is a vector, to run along the
  /// axis of its length. A wrong guess fails shrink's check.
  static Layout layout_of(const at::Tensor& state, const Hook& hook, const Hooked& hooked) {
    const auto rank = std::ssize(hooked.shape);
    std::optional<int64_t> axis;
    if (const auto* quantizer = dynamic_cast<const Quantizer*>(&hook)) {
      axis = state.is_same(quantizer->grid().smoothing) ? -1 : quantizer->grid().axis;
    } else if (hooked.channel_axis && rank > 0 &&
               hooked.shape[*hooked.channel_axis] == state.numel()) {
      axis = hooked.channel_axis;
    }
    Layout layout;
    for (AxisPlace place : hooked.layout) {
      const int64_t size = hooked.shape[place.dim];
      if (state.dim() == 1 && axis && place.dim != (*axis + rank) % rank) {
        continue;
      }
      place.dim = state.dim() == 1 ? 0 : place.dim - (rank - state.dim());
      const bool fits = place.groups == 1 || (state.dim() == rank && state.size(0) > 1);
      if (place.dim >= 0 && place.dim < state.dim() && state.size(place.dim) == size && fits &&
          (state.dim() > 1 || layout.empty())) {
        layout.push_back(place);
      }
    }
    return layout;
  }

  bool stays(Unit unit) const { return unit == kNoUnit || !removed_[unit]; }

  at::Tensor positions(std::span<const Unit> units, at::Device device) const {
    std::vector<int64_t> kept;
    for (int64_t i = 0; i < std::ssize(units); ++i) {
      kept.insert(kept.end(), stays(units[i]) ? 1 : 0, i);
    }
    return at::tensor(kept).to(device);
  }

  /// `tensor` itself if it loses nothing.
  at::Tensor narrow(const at::Tensor& tensor, Layout layout) const {
    // A grouped axis needs the rows as they were.
    std::ranges::stable_sort(layout, std::greater(), &AxisPlace::groups);
    at::Tensor result = tensor;
    for (const AxisPlace& place : layout) {
      const std::span<const Unit> units = map_.axes[place.axis];
      if (map_.kept(place.axis, removed_) == std::ssize(units)) {
        continue;
      }
      const size_t each = units.size() / place.groups;
      std::vector<at::Tensor> parts =
          place.groups == 1 ? std::vector{result} : result.chunk(place.groups);
      for (size_t group = 0; group < parts.size(); ++group) {
        parts[group] = parts[group].index_select(
            place.dim, positions(units.subspan(group * each, each), tensor.device()));
      }
      result = parts.size() == 1 ? parts[0] : at::cat(parts);
    }
    return result.is_same(tensor) ? tensor : result.contiguous(tensor.suggest_memory_format());
  }

  /// Null if it has nothing left to mask.
  std::shared_ptr<Hook> remainder(const ChannelMask& mask, const Layout& layout) const {
    ChannelMask::Masks masks = mask.masks();
    for (const AxisPlace& place : layout) {
      const auto own = masks.find(place.dim);
      if (own == masks.end()) {
        continue;
      }
      const std::vector<Unit>& units = map_.axes[place.axis];
      const std::vector<bool> kept = mask.kept(place, units.size());
      std::vector<bool> left;
      for (size_t i = 0; i < units.size(); ++i) {
        left.insert(left.end(), stays(units[i]) ? 1 : 0, kept[i]);
      }
      own->second = mask_tensor(left, place.groups, own->second.device());
    }
    std::erase_if(masks,
                  [](const auto& entry) { return entry.second.all().template item<bool>(); });
    return masks.empty() ? nullptr : std::make_shared<ChannelMask>(std::move(masks));
  }

  Graph graph_;
  std::shared_ptr<const ModuleTree> tree_;
  const Analysis& analysis_;
  const ChannelMap& map_;
  const Removed& removed_;
  absl::flat_hash_set<const Hook*> fitted_;
};

}  // namespace

Network narrowed_copy(const Network& net, const Analysis& analysis, const Removed& removed) {
  Narrower narrower(net, analysis, removed);
  Network copy = net.copy_onto(resized_model(net.model(), narrower.weights()));
  absl::flat_hash_set<const Hook*> shared;
  for (const InsertionCommand& command : net.hooks().list()) {
    shared.insert(command.hook.get());
  }
  std::static_pointer_cast<NetworkState>(copy.ptr())
      ->change_hooks(
          [&](const Snapshot& /*snapshot*/, std::vector<InsertionCommand>& commands) {
            for (InsertionCommand& command : std::exchange(commands, {})) {
              if (shared.contains(command.hook.get()) || narrower.fit(command)) {
                commands.push_back(std::move(command));
              }
            }
          },
          Detach::kYes);
  return copy;
}

}  // namespace netfold::detail
