#pragma once

#include "common.h"

namespace netfold::python {

inline Detach detach_if(bool detach) { return detach ? Detach::kYes : Detach::kNo; }

/// A Python object with any of `pre_forward`, `post_forward` and `backward`; or else a callable,
/// which is a `post_forward`. It may have `on_attach` and `on_detach` too.
class PythonModuleHook : public ModuleHook {
 public:
  explicit PythonModuleHook(const py::object& object);

  Sides sides() const override { return sides_; }
  void on_attach(const std::string& module) override { notify("on_attach", module); }
  void on_detach(const std::string& module) override { notify("on_detach", module); }
  at::Tensor pre_forward(const at::Tensor& input) override { return call("pre_forward", input); }
  at::Tensor post_forward(const at::Tensor& output) override { return call(post_, output); }
  at::Tensor backward(const at::Tensor& gradient) override { return call("backward", gradient); }
  bool has_state() const override { return is_module_; }
  void train(bool on) override;
  std::shared_ptr<ModuleHook> copy() const override;

  const py::object& object() const { return *object_; }

 private:
  at::Tensor call(const char* method, const at::Tensor& tensor) const;
  void notify(const char* method, const std::string& module) const;

  Object object_;
  Sides sides_;
  const char* post_ = "post_forward";
  bool is_module_;
};

/// Adds the methods that work by module.
void bind_module_hooks(py::class_<InstalledHooks>& hooks);

}  // namespace netfold::python
