#include <netfold/graph/detail/replay.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/frame.h>
#include <netfold/runtime/detail/released_weights.h>
#include <netfold/runtime/detail/tap.h>
#include <netfold/runtime/suspend_tracing.h>
#include <torch/csrc/autograd/graph_task.h>

namespace netfold::detail {
namespace {

/// Inputs and outputs are known by their names, as weighted calls are by their weights.
Call boundary_call(Metatype type, std::string_view name) {
  const uint64_t key = hash_text(to_string(type));
  return {key, mix(key, hash_text(name)) | 1U, {}};
}

std::shared_ptr<const Snapshot> snapshot_for(const Session& session) {
  std::shared_ptr<const Snapshot> snapshot = session.tracer->snapshot();
  if (!session.bare || snapshot->commands->empty()) {
    return snapshot;
  }
  auto bare = std::make_shared<Snapshot>(*snapshot);
  bare->plan = std::make_shared<HookPlan>(std::span<InsertionCommand>(), bare->points());
  return bare;
}

/// Which weight of a stack `select` or `unbind` picks. Rows of a matrix are not weights of their
/// own.
uint32_t picked_part(const TensorInfo& stack, const at::Tensor& picked, int64_t stack_offset) {
  if (stack.origin.source.node != Value::kWeight || picked.dim() < 2) {
    return stack.part;
  }
  return static_cast<uint32_t>(mix(stack.part, picked.storage_offset() - stack_offset));
}

}  // namespace

Frame::Frame(Session& session, const ForwardOptions& options, std::shared_ptr<Frame> outer)
    : tracer_(session.tracer),
      snapshot_(snapshot_for(session)),
      outer_(std::move(outer)),
      session_(&session),
      partial_(options.partial),
      graph_task_(torch::autograd::get_current_graph_task_id()),
      levels_{root_level()},
      matcher_(*snapshot_->paths, {&snapshot_->plan->guarded, options.partial}),
      hooks_(*snapshot_->plan, false) {
  if (session.records || (options.training && !options.partial && !snapshot_->training_recorded)) {
    recorder_.emplace(options.training, session.costed, snapshot_->guesses_scopes);
  }
  for (Hook* hook : snapshot_->plan->sampling) {
    if (hook->is_training() != options.training) {
      hook->train(options.training);
    }
  }
  note_watchers();
}

Frame::Frame(std::shared_ptr<Tracer> tracer, std::shared_ptr<const Snapshot> snapshot,
             std::shared_ptr<const Script> script, std::shared_ptr<Frame> outer)
    : tracer_(std::move(tracer)),
      snapshot_(std::move(snapshot)),
      outer_(std::move(outer)),
      graph_task_(torch::autograd::get_current_graph_task_id()),
      levels_{root_level()},
      matcher_(*snapshot_->paths, {}),
      hooks_(*snapshot_->plan, true),
      script_(std::move(script)) {
  note_watchers();
}

void Frame::intercept(const Operator& op, c10::DispatchKeySet keys, c10::Stack& stack) {
  if (snapshot_->corrections && runs_as_slice(op, stack)) [[unlikely]] {
    return;
  }
  const std::scoped_lock lock(mutex_);
  const ScopeStack& open = levels();
  arguments_.gather(op, stack, tensors_, tree(), !snapshot_->paths->comparators.empty());
  const Call call{mix(open.back().key(), op.name_hash), arguments_.anchor(), arguments_.inputs(),
                  op.transparent, open.back().scope->depth() <= 1};
  const int32_t index = calls_++;
  const Match found = script_ ? match_by_script(op) : matcher_.match(call);
  if (call.anchor != 0) {
    last_weight_ = arguments_.weight()->info.weight;
  }
  const HookPlan& plan = *snapshot_->plan;
  const bool weights_hooked = !plan.weights.empty() && arguments_.reads_stored_weight();
  const bool hooked = found.node != kNoNode && plan.guarded[found.node];
  if (found.kind == MatchKind::kTransition && op.plain && !watched_ &&
      !(op.picks && call.anchor != 0) && !weights_hooked && !hooked && severed_.empty())
      [[likely]] {
    const void* first = arguments_.all().empty()
                            ? nullptr
                            : arguments_.all()[0].slot.tensor().unsafeGetTensorImpl();
    dispatch(op, keys, stack);
    note_result(op, stack.back().toTensor(), output_info(call, found, index), first);
    return;
  }
  if (Tap* tap = watched_ && !outer_ ? current_tap() : nullptr) {
    tap->on_call(found.node == kNoNode ? describe_call(op)
                                       : snapshot_->paths->graph[found.node].address);
  }
  for (const auto& script : open_scripts_) {
    script->push_back({&op, found.node});
  }
  if (watched_) {
    resize_call(op, found.node, stack);
  }

  if (recorder_) {
    recorder_->begin(op, call, arguments_, stack, open, tree());
  }
  if (found.kind != MatchKind::kTransition || (session_ != nullptr && session_->dump != nullptr)) {
    note_match(op, call, found);
  }
  if (session_ != nullptr && session_->undo != nullptr) {
    session_->undo->before_call(op, arguments_, stack, tree());
  }
  Tensors written;
  for (const Argument& argument : arguments_.all()) {
    if (argument.declared->written) {
      written.push_back(argument.slot.tensor());
    }
    if (!severed_.empty()) {
      severed_.check_read(argument.slot.tensor());
    }
  }
  // Held, so that no result can take its address.
  const at::Tensor first = op.transparent && !arguments_.all().empty()
                               ? arguments_.all()[0].slot.tensor()
                               : at::Tensor();
  if (weights_hooked) {
    run_weight_hooks(op);
    keys = {};
  }
  const int64_t offset =
      op.picks && first.has_storage() ? arguments_.all()[0].slot.tensor().storage_offset() : 0;
  try {
    if (!hooked) {
      dispatch(op, keys, stack);
    } else if (written.empty()) {
      dispatch_hooked(op, found.node, stack);
    } else {
      dispatch_in_place(op, found.node, written, stack);
    }
  } catch (const c10::Error& error) {
    if (!snapshot_->corrections || unmatched_.empty()) {
      throw;
    }
    throw UnrecordedPath(
        "Network",
        op.name +
            " failed on a path that was not recorded before shrink, where the model's sizes are "
            "not corrected. Give this input to net.record, and shrink again. The cause: " +
            error.what_without_backtrace());
  }
  note_outputs(op, call, found, {index, first.unsafeGetTensorImpl(), offset}, written, stack);
  if (observer() != nullptr) {
    observer()->after(op, torch::jit::last(stack, op.result_count));
  }
}

TensorInfo Frame::output_info(const Call& call, const Match& match, int32_t index,
                              int32_t output) const {
  TensorInfo info{matcher_.origin(call, match, output), index, output};
  if (arguments_.only_weights()) {
    info.weight = arguments_.weight()->info.weight;
    info.part = arguments_.weight()->info.part;
  }
  return info;
}

void Frame::note_result(const Operator& op, const at::Tensor& tensor, const TensorInfo& info,
                        const void* first_argument) {
  // An operator that hands its argument back, as dropout does in eval mode, has made nothing.
  if (tensor.defined() && (!op.transparent || first_argument != tensor.unsafeGetTensorImpl())) {
    tensors_.add(tensor, info, op.transparent);
  }
}

void Frame::note_write(const at::Tensor& tensor, const TensorInfo& info) {
  const TensorInfo before = tensors_.find(tensor, tree());
  if (before.weight != kNoWeight) {
    hooks_.forget();
  }
  // A weight that is updated from weights alone stays the weight that it is.
  if (info.weight == kNoWeight || before.origin.source.node != Value::kWeight) {
    tensors_.write(tensor, info);
  }
  if (!severed_.empty()) {
    severed_.note_write(tensor);
  }
}

Match Frame::match_by_script(const Operator& op) {
  // Saving and unpacking tensors adds and drops a few views.
  for (size_t at = script_position_; at < script_->size(); ++at) {
    const ScriptStep& step = (*script_)[at];
    if (step.op->name_hash == op.name_hash) {
      script_position_ = at + 1;
      return {step.node, MatchKind::kTransition};
    }
    if (!step.op->transparent || op.name == "detach") {
      break;
    }
  }
  if (!op.transparent && !snapshot_->plan->sites.empty()) {
    throw Error("Network", "a gradient checkpoint's recomputation ran " + op.name +
                               " where its forward ran something else, so hooks cannot be placed.");
  }
  return {kNoNode, MatchKind::kTransition};
}

std::string Frame::describe_call(const Operator& op) {
  const Level& level = levels().back();
  const WeightId weight = arguments_.anchor() != 0 ? arguments_.weight()->info.weight : kNoWeight;
  const Scope scope = snapshot_->guesses_scopes
                          ? ScopeGuesser::guess(tree(), level, weight, last_weight_)
                          : *level.scope;
  return scope.empty() ? op.name : scope.str() + "/" + op.name;
}

void Frame::note_match(const Operator& op, const Call& call, const Match& match) {
  const HookPlan& plan = *snapshot_->plan;
  if (session_ != nullptr && session_->dump != nullptr) {
    *session_->dump << calls_ - 1 << "\t"
                    << (match.node == kNoNode ? describe_call(op)
                                              : snapshot_->paths->graph[match.node].address)
                    << "\t" << to_string(match.kind)
                    << (match.node != kNoNode && plan.guarded[match.node] ? "\thooked\n" : "\n");
  }
  check_absorbed(call, match);
  if (match.displaced >= 0 && plan.guarded[match.node]) {
    cannot_tell(describe_call(op), match.node);
  }
  if (match.node != kNoNode || (recorder_ && plan.sites.empty())) {
    return;
  }
  const uint64_t kind = mix(call.key, call.anchor, snapshot_->guesses_scopes ? last_weight_ : 0);
  const auto [name, first] = unseen_names_.try_emplace(kind);
  // Views and casts come and go with layouts and sizes. Sampling code around a model is not its
  // own.
  const bool listed = op.info->metatype != Metatype::kView &&
                      op.info->metatype != Metatype::kCast &&
                      !(partial_ && call.at_root && call.anchor == 0);
  if (first) {
    name->second = describe_call(op);
  }
  if (call.anchor != 0 && !op.transparent && is_released(tree().weights()[last_weight_].tensor)) {
    throw Error("Network", name->second + " was never recorded, so it reads \"" +
                               tree().weights()[last_weight_].name +
                               "\" in float, which has been released. Give this input to "
                               "net.record before compress.");
  }
  if (first && listed) {
    unseen_.push_back(name->second);
  }
  unmatched_.emplace_back(calls_ - 1, &name->second);
  for (const Level& level : levels()) {
    if (listed && level.module != kNoModule && !plan.modules.empty() &&
        plan.modules[tree().modules()[level.module].canonical].on_operators) {
      throw UnrecordedPath("Network", name->second +
                                          " was never recorded, so netfold cannot tell whether "
                                          "the hooks of " +
                                          level.scope->str() +
                                          " apply to it. Give this input "
                                          "to net.record first.");
    }
  }
}

void Frame::note_outputs(const Operator& op, const Call& call, const Match& match,
                         const Before& before, const Tensors& written, c10::Stack& stack) {
  std::vector<std::pair<at::Tensor, WeightId>> recorded;
  int32_t output = 0;
  const auto note = [&](const at::Tensor& tensor, bool is_written) {
    TensorInfo info = output_info(call, match, before.index, output++);
    if (op.picks && info.weight != kNoWeight) {
      info.part = picked_part(arguments_.weight()->info, tensor, before.first_offset);
    }
    if (!is_written) {
      note_result(op, tensor, info, before.first_argument);
    } else if (op.writes_metadata) {
      tensors_.add(tensor, info, true);
    } else {
      note_write(tensor, info);
    }
    if (recorder_) {
      recorded.emplace_back(tensor, info.weight);
    }
  };
  const auto results = result_slots(stack, op.result_count);
  const auto same_as = [](const at::Tensor& tensor) {
    return [&tensor](const at::Tensor& other) { return other.is_same(tensor); };
  };
  for (const Slot& result : results) {
    note(result.tensor(), std::ranges::any_of(written, same_as(result.tensor())));
  }
  for (const at::Tensor& tensor : written) {
    if (std::ranges::none_of(results, same_as(tensor), &Slot::tensor)) {
      note(tensor, true);
    }
  }
  if (recorder_) {
    recorder_->end(op, arguments_, stack, recorded);
  }
}

at::Tensor Frame::input(std::string_view name, const at::Tensor& tensor) {
  const SuspendTracing suspended;
  const std::scoped_lock lock(mutex_);
  const Call call = boundary_call(Metatype::kInput, name);
  const Match found = matcher_.match(call);
  const TensorInfo info{matcher_.origin(call, found, 0), calls_++};
  at::Tensor result = observer() != nullptr ? observer()->input(tensor) : tensor;
  if (found.node != kNoNode && snapshot_->plan->guarded[found.node] &&
      !snapshot_->plan->nodes[found.node].post.empty()) {
    const bool overwritten = snapshot_->paths->graph[found.node].outputs[0].overwritten;
    result =
        run_hooks(snapshot_->plan->nodes[found.node].post[0], result, info, {false, overwritten});
  }
  if (recorder_) {
    recorder_->boundary(call, *levels_[0].scope, result, nullptr);
  }
  // One tensor may be given for several inputs; it counts as the first.
  if (!tensors_.knows(result)) {
    tensors_.add(result, info, false);
  }
  return result;
}

at::Tensor Frame::output(std::string_view name, const at::Tensor& tensor) {
  const SuspendTracing suspended;
  const std::scoped_lock lock(mutex_);
  severed_.check_read(tensor);
  if (observer() != nullptr) {
    observer()->output(tensor);
  }
  if (partial_) {
    return tensor;  // A method's or a submodule's results are not the model's outputs.
  }
  const TensorInfo info = tensors_.find(tensor, tree());
  const CallInput input{info.origin, 0, info.call, shape_of(tensor)};
  Call call = boundary_call(Metatype::kOutput, name);
  call.inputs = {&input, 1};
  const Match found = matcher_.match(call);
  ++calls_;
  check_absorbed(call, found);
  if (recorder_) {
    recorder_->boundary(call, *levels_[0].scope, tensor, &info);
  }
  if (found.node == kNoNode || !snapshot_->plan->guarded[found.node] ||
      snapshot_->plan->nodes[found.node].pre.empty()) {
    return tensor;
  }
  return run_hooks(snapshot_->plan->nodes[found.node].pre[0], tensor, info, {});
}

void Frame::cannot_tell(std::string_view call, NodeId node) const {
  throw UnrecordedPath("Network",
                       "this input takes a path that was never recorded, and netfold cannot tell "
                       "whether the call " +
                           std::string(call) + " is " + snapshot_->paths->graph[node].address +
                           ", which has hooks. Give this input to net.record first.");
}

/// A recording has hindsight. It is an error if that gives hooks to a call that ran without them.
void Frame::check_recording_agrees() const {
  if (unmatched_.empty() || !recorder_) {
    return;
  }
  const auto merged = tracer_->snapshot();
  Matcher matcher(*merged->paths, {});
  const std::vector<Match> matches = follow(matcher, recorder_->trace());
  const std::vector<bool>& guarded = snapshot_->plan->guarded;
  for (const auto& [call, name] : unmatched_) {
    const NodeId node = matches[call].node;
    if (node != kNoNode && std::cmp_less(node, guarded.size()) && guarded[node]) {
      cannot_tell(*name, node);
    }
  }
}

void Frame::finish() {
  const SuspendTracing suspended;
  const std::scoped_lock lock(mutex_);
  session_->left_path = session_->left_path || !matcher_.on_recorded_path();
  if (recorder_) {
    if (!recorder_->trace().calls.empty()) {
      tracer_->add_recording(*recorder_);
      check_recording_agrees();
    }
    return;
  }
  if (!unseen_.empty()) {
    tracer_->add_unseen(unseen_);
  }
  if (const std::optional<Doubt> doubt = matcher_.unresolved_doubt()) {
    const auto call =
        std::ranges::find(unmatched_, doubt->call, [](auto& each) { return each.first; });
    cannot_tell(call == unmatched_.end() ? "number " + std::to_string(doubt->call) : *call->second,
                doubt->node);
  }
}

void Frame::note_watchers() {
  watched_ =
      recorder_ || !open_scripts_.empty() || (session_ != nullptr && session_->dump != nullptr);
  watched_ = watched_ || observer() != nullptr || snapshot_->corrections ||
             tree().has_substitutes() || current_tap() != nullptr;
}

void Frame::close() {
  const std::scoped_lock lock(mutex_);
  session_ = nullptr;
  recorder_.reset();
  tensors_.clear();
  hooks_.forget();
}

void Frame::begin_script(std::shared_ptr<Script> script) {
  const std::scoped_lock lock(mutex_);
  // A recomputation has none of the results that were shared with it from outside.
  hooks_.forget();
  open_scripts_.push_back(std::move(script));
  note_watchers();
}

void Frame::end_script() {
  const std::scoped_lock lock(mutex_);
  hooks_.forget();
  open_scripts_.pop_back();
  note_watchers();
}

}  // namespace netfold::detail
