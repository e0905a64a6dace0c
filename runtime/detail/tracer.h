#pragma once

#include <netfold/graph/detail/paths.h>
#include <netfold/runtime/detail/recorder.h>
#include <netfold/runtime/hooks/detail/hook_plan.h>
#include <netfold/runtime/tracing_options.h>

#include <mutex>
#include <set>

namespace netfold::detail {

struct Corrections;

/// All that a forward reads. It is never changed, so changing the hooks during a forward is safe.
struct Snapshot {
  std::shared_ptr<const Paths> paths;
  std::shared_ptr<const ModuleTree> tree;
  std::shared_ptr<const SeenModules> seen;
  /// With resolved points, in running order.
  std::shared_ptr<const std::vector<InsertionCommand>> commands;
  std::shared_ptr<const HookPlan> plan;
  bool guesses_scopes = true;
  bool training_recorded = false;
  /// Set for a shrunk model. They are part of the model, so they also hold where it runs bare.
  std::shared_ptr<const Corrections> corrections;

  Points points() const { return {paths->graph, *tree, *seen, guesses_scopes}; }
};

/// What a TracingContext or a Network has recorded, and the hooks on it. Thread-safe.
class Tracer {
 public:
  Tracer(TracingOptions options, ModuleTree tree, bool guesses_scopes);
  /// Starts from the other's state, and goes its own way.
  Tracer(const Tracer& other) : options_(other.options_), snapshot_(other.snapshot()) {}
  Tracer& operator=(const Tracer&) = delete;
  ~Tracer() = default;

  const TracingOptions& options() const { return options_; }
  std::shared_ptr<const Snapshot> snapshot() const;

  /// Publishes what `change` makes of a copy of the snapshot, unless it or the new plan throws.
  void update(const std::function<void(Snapshot&)>& change);
  void set_tree(ModuleTree tree);
  void add_recording(Recorder& recorder);

  void add_unseen(std::span<const std::string> calls);
  std::vector<std::string> unseen() const;
  void clear_unseen();

 private:
  TracingOptions options_;
  /// Held while a new snapshot is made; forwards never wait for it.
  std::mutex update_mutex_;
  /// Held only to copy or set what follows.
  mutable std::mutex mutex_;
  std::shared_ptr<const Snapshot> snapshot_;
  std::set<std::string> unseen_;
};

}  // namespace netfold::detail
