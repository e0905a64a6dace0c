#pragma once

#include <netfold/runtime/hooks/hook.h>

namespace netfold {

/// A hook object on a module, with several sides; see InstalledHooks::append. Each forward side is
/// called for each tensor, and returns its replacement or an undefined tensor. Objects with both a
/// pre and a post side nest: their post sides run in reverse.
class ModuleHook : public torch::nn::Module {
 public:
  struct Sides {
    bool pre = true;
    bool post = true;
    bool backward = true;
  };

  /// Override it to spare the sides that do nothing.
  virtual Sides sides() const { return {}; }

  /// `module` is the module's scope.
  virtual void on_attach(const std::string& /*module*/) {}
  virtual void on_detach(const std::string& /*module*/) {}
  virtual at::Tensor pre_forward(const at::Tensor& /*input*/) { return {}; }
  virtual at::Tensor post_forward(const at::Tensor& /*output*/) { return {}; }
  /// The gradient that has passed through the module to one of its inputs.
  virtual at::Tensor backward(const at::Tensor& /*gradient*/) { return {}; }

  /// As in Hook.
  virtual bool has_state() const { return !parameters().empty() || !buffers().empty(); }
  virtual std::shared_ptr<ModuleHook> copy() const { return nullptr; }
};

/// One side of a ModuleHook, as the hook at one of its module's points.
class ModuleHookSide : public Hook {
 public:
  /// One for each side that `object` has.
  static std::vector<std::shared_ptr<ModuleHookSide>> of(const std::shared_ptr<ModuleHook>& object);

  /// The first side speaks for the object: it attaches, detaches and owns it.
  ModuleHookSide(std::shared_ptr<ModuleHook> object, PointKind kind, bool first);

  at::Tensor forward(const at::Tensor& tensor) override;
  void on_attach(const InsertionPoint& point) override;
  void on_detach(const InsertionPoint& point) override;
  bool has_state() const override { return first_ && object_->has_state(); }
  std::shared_ptr<Hook> copy() const override;

  const std::shared_ptr<ModuleHook>& object() const { return object_; }
  PointKind kind() const { return kind_; }
  bool is_first() const { return first_; }
  /// It is a post side whose object has a pre side.
  bool nests() const { return kind_ == PointKind::kModulePost && !first_; }

 private:
  std::shared_ptr<ModuleHook> object_;
  PointKind kind_;
  bool first_;
};

}  // namespace netfold
