#include <netfold/runtime/detail/corrections.h>
#include <netfold/runtime/detail/tracer.h>

namespace netfold::detail {

Tracer::Tracer(TracingOptions options, ModuleTree tree, bool guesses_scopes)
    : options_(std::move(options)), snapshot_(std::make_shared<Snapshot>()) {
  update([&](Snapshot& next) {
    auto paths = std::make_shared<Paths>();
    paths->comparators = options_.comparators;
    next.paths = std::move(paths);
    next.tree = std::make_shared<ModuleTree>(std::move(tree));
    next.seen = std::make_shared<SeenModules>();
    next.commands = std::make_shared<std::vector<InsertionCommand>>();
    next.guesses_scopes = guesses_scopes;
  });
}

std::shared_ptr<const Snapshot> Tracer::snapshot() const {
  const std::scoped_lock lock(mutex_);
  return snapshot_;
}

void Tracer::update(const std::function<void(Snapshot&)>& change) {
  // Declared first, so that hooks that go away with it are destroyed outside both locks.
  std::shared_ptr<const Snapshot> last;
  const std::scoped_lock updating(update_mutex_);
  last = snapshot();
  auto next = std::make_shared<Snapshot>(*last);
  change(*next);
  const auto plan = std::make_shared<HookPlan>(*next->commands, next->points());
  if (next->corrections) {
    // A correction must no more land on the wrong call than a hook.
    plan->nodes.resize(plan->guarded.size());
    for (const auto& [node, corrections] : next->corrections->sizes) {
      plan->guarded.at(node) = true;
    }
  }
  next->plan = plan;
  const std::scoped_lock lock(mutex_);
  snapshot_ = std::move(next);
}

void Tracer::set_tree(ModuleTree tree) {
  update([&](Snapshot& next) { next.tree = std::make_shared<ModuleTree>(std::move(tree)); });
}

void Tracer::add_recording(Recorder& recorder) {
  update([&](Snapshot& next) {
    next.paths = std::make_shared<Paths>(merge(*next.paths, recorder.trace(), options_.fold_loops));
    auto seen = std::make_shared<SeenModules>(*next.seen);
    seen->announced.merge(recorder.modules().announced);
    seen->iteration_classes.merge(recorder.modules().iteration_classes);
    next.seen = std::move(seen);
    next.training_recorded = next.training_recorded || recorder.trace().training;
  });
}

void Tracer::add_unseen(std::span<const std::string> calls) {
  const std::scoped_lock lock(mutex_);
  unseen_.insert(calls.begin(), calls.end());
}

std::vector<std::string> Tracer::unseen() const {
  const std::scoped_lock lock(mutex_);
  return {unseen_.begin(), unseen_.end()};
}

void Tracer::clear_unseen() {
  const std::scoped_lock lock(mutex_);
  unseen_.clear();
}

}  // namespace netfold::detail
