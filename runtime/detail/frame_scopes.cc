#include <netfold/runtime/detail/frame.h>

namespace netfold::detail {

Level Frame::root_level() const {
  static const Scope nowhere;
  return tree().modules().empty() ? Level{&nowhere} : Level{&tree().modules()[0].scope, 0};
}

ScopeStack& Frame::worker_levels() {
  const std::scoped_lock lock(workers_mutex_);
  return workers_.try_emplace(std::this_thread::get_id(), ScopeStack{root_level()}).first->second;
}

void Frame::adopt(ModuleTree tree) {
  const std::scoped_lock lock(mutex_);
  tracer_->set_tree(std::move(tree));
  // The matcher and the hooks go on reading the paths and the plan that the frame began with.
  auto snapshot = std::make_shared<Snapshot>(*snapshot_);
  snapshot->tree = tracer_->snapshot()->tree;
  snapshot_ = std::move(snapshot);
}

void Frame::enter_module(const void* handle, absl::FunctionRef<std::string()> class_name) {
  const std::scoped_lock lock(mutex_);
  ScopeStack& open = levels();
  Level level = open.back();
  level.module = tree().resolve(handle, *level.scope);
  level.first_call = calls_;
  level.exact = true;
  if (level.module != kNoModule) {
    level.scope = &tree().modules()[level.module].scope;
  } else {
    const Scope scope = level.scope->child(class_name());
    level.scope = &unregistered_.try_emplace(scope.hash(), scope).first->second;
  }
  if (recorder_) {
    if (level.module != kNoModule) {
      const ModuleId canonical = tree().modules()[level.module].canonical;
      recorder_->modules().announced.insert(tree().modules()[canonical].scope.hash());
    }
    if (std::ranges::contains(tracer_->options().iteration_scopes, level.scope->class_name())) {
      recorder_->modules().iteration_classes.insert(level.scope->class_name());
      level.pass = recorder_->begin_pass(level.key());
    }
  }
  open.push_back(level);
}

void Frame::enter_loop(uint64_t site) {
  const std::scoped_lock lock(mutex_);
  ScopeStack& open = levels();
  Level level = open.back();
  level.module = kNoModule;
  level.loop = mix(level.loop, site);
  if (recorder_) {
    level.pass = recorder_->begin_pass(level.key());
  }
  open.push_back(level);
}

void Frame::leave(size_t depth) {
  const std::scoped_lock lock(mutex_);
  ScopeStack& open = levels();
  while (open.size() > std::max<size_t>(depth, 1)) {
    if (recorder_ && open.back().module != kNoModule) {
      recorder_->left_module(*open.back().scope);
    }
    open.pop_back();
  }
}

}  // namespace netfold::detail
