#include <netfold/graph/error.h>
#include <netfold/runtime/hooks/module_hook.h>

namespace netfold {

std::vector<std::shared_ptr<ModuleHookSide>> ModuleHookSide::of(
    const std::shared_ptr<ModuleHook>& object) {
  const ModuleHook::Sides sides = object ? object->sides() : ModuleHook::Sides{false, false, false};
  std::vector<std::shared_ptr<ModuleHookSide>> hooks;
  for (const auto& [kind, present] :
       {std::pair(PointKind::kModulePre, sides.pre), std::pair(PointKind::kModulePost, sides.post),
        std::pair(PointKind::kModuleBackward, sides.backward)}) {
    if (present) {
      hooks.push_back(std::make_shared<ModuleHookSide>(object, kind, hooks.empty()));
    }
  }
  if (hooks.empty()) {
    throw Error("hooks", "a module's hook needs a pre_forward, a post_forward or a backward side.");
  }
  return hooks;
}

ModuleHookSide::ModuleHookSide(std::shared_ptr<ModuleHook> object, PointKind kind, bool first)
    : object_(std::move(object)), kind_(kind), first_(first) {
  if (first_) {
    register_module("module", object_);
  }
}

at::Tensor ModuleHookSide::forward(const at::Tensor& tensor) {
  if (kind_ == PointKind::kModuleBackward) {
    return object_->backward(tensor);
  }
  return kind_ == PointKind::kModulePre ? object_->pre_forward(tensor)
                                        : object_->post_forward(tensor);
}

void ModuleHookSide::on_attach(const InsertionPoint& point) {
  if (first_) {
    object_->on_attach(point.address);
  }
}

void ModuleHookSide::on_detach(const InsertionPoint& point) {
  if (first_) {
    object_->on_detach(point.address);
  }
}

std::shared_ptr<Hook> ModuleHookSide::copy() const {
  std::shared_ptr<ModuleHook> object = object_->copy();
  return object ? std::make_shared<ModuleHookSide>(std::move(object), kind_, first_) : nullptr;
}

}  // namespace netfold
