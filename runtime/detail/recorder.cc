#include <netfold/graph/error.h>
#include <netfold/runtime/detail/recorder.h>

namespace netfold::detail {
namespace {

/// Loops fold only when the forward ends, so one that never does would take all memory.
constexpr size_t kMaxCalls = 2'000'000;

Value traced_value(const TensorInfo& info) {
  return info.call >= 0 ? Value{info.call, info.output} : info.origin.producer;
}

Metatype narrow(const Operator& op, const OperatorCall& call, const Node& node) {
  const Metatype type = op.info->subtype ? op.info->subtype(call) : op.info->metatype;
  if (type != Metatype::kProduct) {
    return type;
  }
  const bool weighted = std::ranges::any_of(
      node.ports, [](const Port& port) { return port.operand && port.weight != kNoWeight; });
  return weighted ? Metatype::kLinear : Metatype::kMatmul;
}

}  // namespace

std::string dtype_name(at::ScalarType type) { return std::string(c10::getDtypeNames(type).first); }

Recorder::Recorder(bool training, bool costed, bool guesses_scopes)
    : guesses_scopes_(guesses_scopes) {
  trace_.training = training;
  trace_.costed = costed;
}

int32_t Recorder::begin_pass(uint64_t key) {
  trace_.passes.push_back(key);
  return static_cast<int32_t>(trace_.passes.size()) - 1;
}

Scope Recorder::label(const Operator& op, const Arguments& arguments, const Level& level,
                      const ModuleTree& tree) {
  if (!guesses_scopes_) {
    return *level.scope;
  }
  const WeightId weight = arguments.anchor() != 0 ? arguments.weight()->info.weight : kNoWeight;
  Scope scope = guesser_.next(tree, level, weight, op.info->metatype == Metatype::kEmbedding);
  // One call of a layer reads each of its stored weights once.
  const bool stored = weight != kNoWeight && arguments.weight()->info.is_stored_weight();
  if (weight == kNoWeight || scope != layer_ || (stored && layer_weights_.contains(weight))) {
    layer_ = weight == kNoWeight ? Scope() : scope;
    layer_first_call_ = index();
    layer_weights_.clear();
  }
  if (stored) {
    layer_weights_.insert(weight);
  }
  return scope;
}

int Recorder::shared_depth(int32_t producer, const ScopeStack& levels) const {
  int depth = producer >= layer_first_call_ ? layer_.depth() : 0;
  for (const Level& level : levels) {
    depth = level.first_call <= producer ? std::max(depth, level.scope->depth()) : depth;
  }
  return depth;
}

void Recorder::describe(TensorSpec& spec, const at::Tensor& tensor, WeightId weight) {
  const auto shape = shape_of(tensor);
  spec.shape.assign(shape.begin(), shape.end());
  spec.dtype = dtype_name(tensor.scalar_type());
  spec.floating = tensor.is_floating_point();
  spec.weight = weight;
  if (holders_.size() >= next_sweep_) {
    absl::erase_if(holders_, [](const auto& entry) { return entry.second.storage.expired(); });
    next_sweep_ = 2 * holders_.size() + 256;
  }
  if (const c10::StorageImpl* storage = storage_of(tensor)) {
    holders_.try_emplace(storage, Holders{weak_storage(tensor), {}})
        .first->second.specs.push_back(&spec);
  }
}

void Recorder::note_write(const at::Tensor& tensor) {
  if (const auto found = holders_.find(storage_of(tensor)); found != holders_.end()) {
    for (TensorSpec* spec : found->second.specs) {
      spec->overwritten = true;
    }
    found->second.specs.clear();
  }
}

void Recorder::begin(const Operator& op, const Call& call, const Arguments& arguments,
                     const c10::Stack& stack, const ScopeStack& levels, const ModuleTree& tree) {
  if (trace_.calls.size() >= kMaxCalls) {
    throw Error("Network", "a forward that is recorded may make at most " +
                               std::to_string(kMaxCalls) +
                               " operator calls. Give an example with fewer loop passes: a folded "
                               "loop then runs for any number.");
  }
  TracedCall& traced = trace_.calls.emplace_back();
  traced.key = call.key;
  traced.anchor = call.anchor;
  traced.pass = levels.back().pass;
  Node& node = traced.node;
  node.op = op.name;
  node.metatype = op.info->metatype;
  node.scope = label(op, arguments, levels.back(), tree);
  node.ports.resize(arguments.all().empty() ? 0 : arguments.all().back().position + 1);
  traced.inputs.reserve(arguments.all().size());
  for (const Argument& argument : arguments.all()) {
    Port& port = node.ports[argument.position];
    describe(port, argument.slot.tensor(), argument.info.weight);
    port.present = true;
    port.parameter = port.weight != kNoWeight && tree.weights()[port.weight].is_parameter;
    port.written = argument.declared->written;
    port.operand = argument.declared->operand != nullptr;
    traced.inputs.push_back({traced_value(argument.info), argument.position, argument.list,
                             shared_depth(argument.info.call, levels)});
  }
  for (const Argument& argument : arguments.all()) {
    if (argument.declared->written && !op.writes_metadata) {
      note_write(argument.slot.tensor());
    }
  }
  saved_.assign(stack.end() - static_cast<ptrdiff_t>(op.argument_count), stack.end());
}

void Recorder::end(const Operator& op, const Arguments& arguments, const c10::Stack& stack,
                   std::span<const std::pair<at::Tensor, WeightId>> outputs) {
  Node& node = trace_.calls.back().node;
  node.outputs.resize(outputs.size());
  for (size_t i = 0; i < outputs.size(); ++i) {
    describe(node.outputs[i], outputs[i].first, outputs[i].second);
  }
  const OperatorCall call{op.handle.schema(), saved_, torch::jit::last(stack, op.result_count)};
  for (const Argument& argument : arguments.all()) {
    Port& port = node.ports[argument.position];
    const Operand* operand = argument.declared->operand;
    if (operand != nullptr && operand->channel_axis && port.weight != kNoWeight) {
      port.channel_axis = operand->channel_axis(call, std::max(argument.slot.element, 0));
    }
  }
  node.metatype = narrow(op, call, node);
  node.uncounted = !op.info->work;
  if (trace_.costed && op.info->work) {
    node.work = op.info->work(call);
  }
  saved_.clear();
}

void Recorder::boundary(const Call& call, const Scope& root, const at::Tensor& tensor,
                        const TensorInfo* info) {
  TracedCall& traced = trace_.calls.emplace_back();
  traced.key = call.key;
  traced.anchor = call.anchor;
  Node& node = traced.node;
  node.scope = root;
  node.metatype = info == nullptr ? Metatype::kInput : Metatype::kOutput;
  node.op = to_string(node.metatype);
  if (info == nullptr) {
    describe(node.outputs.emplace_back(), tensor, kNoWeight);
    return;
  }
  describe(node.ports.emplace_back(), tensor, info->weight);
  node.ports[0].present = true;
  traced.inputs.push_back({traced_value(*info), 0, -1, root.depth()});
}

}  // namespace netfold::detail
