#pragma once

#include "common.h"

namespace netfold::python {

/// An nn.Module as a Model. What needs Python's own reflection is left to `netfold._model.Adapter`.
/// Methods that Model does not declare need the GIL.
class PythonModel : public Model {
 public:
  explicit PythonModel(const py::object& adapter);

  ModuleTree describe(ModuleTree tree) const override;
  bool guesses_scopes() const override { return guesses_scopes_; }
  bool is_training() const override;
  void train(bool on) override;
  std::function<void()> save_state() override;
  Example copy(const Example& example) const override;
  std::optional<Example> without_foreign(const Example& example) const override;
  void run(detail::Session& session, const Example& example) override;
  std::vector<HookInfo> own_hooks() const override;
  std::vector<std::string> transient_weights() const override;
  std::shared_ptr<Model> with_weights(const Weights& weights) const override;

  const py::object& adapter() const { return *adapter_; }

  /// `form` is a pair of positional and keyword arguments.
  Example to_example(const py::object& form) const;

  /// Calls the model as one forward.
  py::object forward(detail::Session& session, const py::tuple& args, const py::dict& kwargs,
                     OutputListener on_outputs = nullptr) const;
  /// Network::announce_forward, for these arguments.
  OutputListener announce(const Network& net, const py::tuple& args, const py::dict& kwargs) const;
  /// Calls a method or a submodule. Each call of the model inside it is a forward of its own.
  py::object call_part(detail::Session& session, const py::handle& function, const py::tuple& args,
                       const py::dict& kwargs) const;

  /// The model whose part is running on this thread, if `module` is that model and it is called
  /// from the part's own code.
  static const PythonModel* called_from_part(const py::handle& module);

  /// Shows the collector the Python objects that it holds.
  int traverse(visitproc visit, void* arg) const;

 private:
  Object adapter_;
  Object module_;
  /// The names of the model's positional parameters.
  std::vector<std::string> parameters_;
  bool guesses_scopes_;
  /// What each module tree holds. The GIL guards it.
  mutable std::vector<std::weak_ptr<py::object>> described_;
};

/// The TorchScript module behind a Python module, if it is one.
std::optional<torch::jit::Module> as_script(const py::handle& module);

using NamedTensorMap = std::function<at::Tensor(std::string_view name, const at::Tensor&)>;

/// `value` with every tensor in it mapped; the same object if none changes. `name` and the path
/// within `value` name each tensor. `wrap_inputs` finds tensors in the user's own types.
py::object map_tensors(const py::handle& value, const std::string& name, const NamedTensorMap& map,
                       const py::handle& wrap_inputs = py::none());

}  // namespace netfold::python
