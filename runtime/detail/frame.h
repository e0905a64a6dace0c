#pragma once

#include <absl/container/node_hash_map.h>
#include <absl/functional/function_ref.h>
#include <c10/util/ThreadLocalDebugInfo.h>
#include <netfold/graph/detail/matcher.h>
#include <netfold/runtime/detail/call_observer.h>
#include <netfold/runtime/detail/module_calls.h>
#include <netfold/runtime/detail/tracer.h>
#include <netfold/runtime/detail/undo_log.h>
#include <netfold/runtime/forward.h>
#include <netfold/runtime/hooks/detail/hook_runner.h>
#include <netfold/runtime/hooks/detail/severed_views.h>

#include <thread>

namespace netfold::detail {

/// The nodes that a stretch of calls matched, for running that stretch again.
struct ScriptStep {
  const Operator* op = nullptr;
  NodeId node = kNoNode;
};
using Script = std::vector<ScriptStep>;

/// What the caller of one or more forwards wants of them, and learns from them.
struct Session {
  std::shared_ptr<Tracer> tracer;
  /// Adds the path to the graph. The first forward in train mode does that in any case.
  bool records = false;
  /// See Trace::costed.
  bool costed = false;
  /// Runs the model without its hooks.
  bool bare = false;
  UndoLog* undo = nullptr;
  /// Receives a line for each call.
  std::ostream* dump = nullptr;
  /// Set once a forward leaves the recorded paths.
  bool left_path = false;
  CallObserver* observer = nullptr;
  /// Lets a dry run build an autograd graph.
  bool gradients = false;
};

/// One forward through one tracer: it matches calls to nodes, runs their hooks, and perhaps
/// records.
///
/// Frames nest, and a call passes through them from the innermost outwards. LibTorch hands the
/// innermost to the worker threads that the forward starts, so every entry point takes a lock.
class Frame : public c10::DebugInfoBase, public std::enable_shared_from_this<Frame> {
 public:
  Frame(Session& session, const ForwardOptions& options, std::shared_ptr<Frame> outer);
  /// Repeats a stretch of an earlier frame, giving its calls the nodes that `script` lists.
  Frame(std::shared_ptr<Tracer> tracer, std::shared_ptr<const Snapshot> snapshot,
        std::shared_ptr<const Script> script, std::shared_ptr<Frame> outer);

  /// Runs the operator on the stack. Tracing is suspended. `keys` are those that are left to
  /// dispatch on, or empty if they must be worked out again.
  void intercept(const Operator& op, c10::DispatchKeySet keys, c10::Stack& stack);
  /// Pass one of the model's inputs or outputs through its node.
  at::Tensor input(std::string_view name, const at::Tensor& tensor);
  at::Tensor output(std::string_view name, const at::Tensor& tensor);
  /// Ends a forward that did not throw. Throws an Error if a hook may have been missed.
  void finish();
  /// Forgets the tensors. Worker threads that outlive the forward can still use the frame.
  void close();

  void enter_module(const void* handle, absl::FunctionRef<std::string()> class_name);
  void enter_loop(uint64_t site);
  /// Closes levels until `depth` are left.
  void leave(size_t depth);
  size_t depth() { return levels().size(); }
  /// The hooks of the module that was entered last, or null.
  const ModuleHooks* module_hooks();
  at::Tensor run_module_hooks(Side side, const Chain& chain, const at::Tensor& tensor);
  /// Takes the module tree of a bare context's first module.
  void adopt(ModuleTree tree);

  /// From now until end_script, notes the matched nodes in `script`.
  void begin_script(std::shared_ptr<Script> script);
  void end_script();

  const std::shared_ptr<Frame>& outer() const { return outer_; }
  const std::shared_ptr<Tracer>& tracer() const { return tracer_; }
  const std::shared_ptr<const Snapshot>& snapshot() const { return snapshot_; }
  const ModuleTree& tree() const { return *snapshot_->tree; }
  /// Null once the forward has ended, and in a repetition.
  Session* session() const { return session_; }
  bool partial() const { return partial_; }
  bool repeats() const { return script_ != nullptr; }
  /// The latest exception that left an operator. TorchScript's interpreter keeps only its text.
  std::exception_ptr exchange_failure(std::exception_ptr failure) {
    const std::scoped_lock lock(mutex_);
    return std::exchange(failure_, std::move(failure));
  }
  /// The autograd pass that the frame began in. Operators of any other are not the model's.
  int graph_task() const { return graph_task_; }

 private:
  using Tensors = absl::InlinedVector<at::Tensor, 2>;
  /// What must be read before an operator takes its arguments off the stack.
  struct Before {
    int32_t index;
    const void* first_argument;
    int64_t first_offset;
  };

  ScopeStack& levels() { return std::this_thread::get_id() == thread_ ? levels_ : worker_levels(); }
  ScopeStack& worker_levels();
  Level root_level() const;

  // frame.cc: matching and bookkeeping.
  Match match_by_script(const Operator& op);
  void note_match(const Operator& op, const Call& call, const Match& match);
  std::string describe_call(const Operator& op);
  TensorInfo output_info(const Call& call, const Match& match, int32_t index,
                         int32_t output = 0) const;
  void note_outputs(const Operator& op, const Call& call, const Match& match, const Before& before,
                    const Tensors& written, c10::Stack& stack);
  void note_result(const Operator& op, const at::Tensor& tensor, const TensorInfo& info,
                   const void* first_argument);
  void note_write(const at::Tensor& tensor, const TensorInfo& info);
  void note_watchers();
  CallObserver* observer() const { return session_ != nullptr ? session_->observer : nullptr; }

  void check_recording_agrees() const;
  [[noreturn]] void cannot_tell(std::string_view call, NodeId node) const;

  // frame_resizing.cc: what the calls of a shrunk model need.
  bool runs_as_slice(const Operator& op, c10::Stack& stack);
  void resize_call(const Operator& op, NodeId node, c10::Stack& stack);
  void substitute_weights();

  // frame_hooks.cc: running an operator with its hooks.
  void dispatch(const Operator& op, c10::DispatchKeySet keys, c10::Stack& stack);
  void dispatch_hooked(const Operator& op, NodeId node, c10::Stack& stack);
  void dispatch_in_place(const Operator& op, NodeId node, const Tensors& written,
                         c10::Stack& stack);
  void run_weight_hooks(const Operator& op);
  void run_pre_hooks(NodeId node);
  bool run_call_hooks(const Operator& op, NodeId node, c10::Stack& stack);
  void check_absorbed(const Call& call, const Match& match) const;
  void run_post_hooks(NodeId node, size_t results, c10::Stack& stack, bool keeps_results);
  at::Tensor run_hooks(const Chain& chain, const at::Tensor& tensor, const TensorInfo& info,
                       Fate fate);
  /// Tells the frames outside that `replacement` stands for `original`.
  void inherit_outside(const at::Tensor& replacement, const at::Tensor& original, bool written);

  std::shared_ptr<Tracer> tracer_;
  std::shared_ptr<const Snapshot> snapshot_;
  std::shared_ptr<Frame> outer_;
  Session* session_ = nullptr;
  bool partial_ = true;
  int graph_task_;
  std::mutex mutex_;
  std::exception_ptr failure_;

  std::thread::id thread_ = std::this_thread::get_id();
  ScopeStack levels_;
  std::mutex workers_mutex_;
  std::unordered_map<std::thread::id, ScopeStack> workers_;
  absl::node_hash_map<uint64_t, Scope> unregistered_;

  Matcher matcher_;
  TensorTable tensors_;
  Arguments arguments_;
  HookRunner hooks_;
  SeveredViews severed_;
  std::optional<Recorder> recorder_;
  int32_t calls_ = 0;
  /// Something wants to hear of every call.
  bool watched_ = false;
  WeightId last_weight_ = kNoWeight;
  /// Kept up only while `watched_`.
  NodeId last_node_ = kNoNode;

  /// Unmatched calls: the name of each kind, and which kind each call is.
  absl::node_hash_map<uint64_t, std::string> unseen_names_;
  std::vector<std::pair<int32_t, const std::string*>> unmatched_;
  std::vector<std::string> unseen_;

  std::vector<std::shared_ptr<Script>> open_scripts_;
  std::shared_ptr<const Script> script_;
  size_t script_position_ = 0;
};

}  // namespace netfold::detail
