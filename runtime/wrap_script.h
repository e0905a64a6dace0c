#pragma once

#include <netfold/runtime/network.h>
#include <torch/csrc/jit/api/module.h>

namespace netfold {

/// A Network that can be called as its TorchScript module can. Its scopes are exact.
class ScriptNetwork : public Network {
 public:
  using Kwargs = std::map<std::string, c10::IValue>;

  ScriptNetwork(const torch::jit::Module& module, const Example& example,
                const WrapOptions& options);
  /// Gives a network on adapt(module), or a fork of one, its model's interface.
  ScriptNetwork(Network network, const torch::jit::Module& module)
      : Network(std::move(network)), module_(module) {}

  static std::shared_ptr<Model> adapt(const torch::jit::Module& module,
                                      decltype(WrapOptions::forward_fn) forward_fn);

  c10::IValue forward(std::vector<c10::IValue> inputs, const Kwargs& kwargs = {}) const;
  c10::IValue operator()(std::vector<c10::IValue> inputs, const Kwargs& kwargs = {}) const {
    return forward(std::move(inputs), kwargs);
  }
  c10::IValue operator()(const at::Tensor& input) const { return forward({input}); }
  c10::IValue operator()(std::initializer_list<c10::IValue> inputs) const {
    return forward(inputs);
  }

  /// Runs an exported method compressed. `name` may begin with a submodule's dotted path.
  c10::IValue run_method(const std::string& name, std::vector<c10::IValue> inputs,
                         const Kwargs& kwargs = {}) const;

  const torch::jit::Module& module() const { return module_; }

 private:
  torch::jit::Module module_;
};

/// The same as wrap for a torch::nn module, for a scripted or traced one.
inline ScriptNetwork wrap(const torch::jit::Module& model, const Example& example,
                          const WrapOptions& options = {}) {
  return {model, example, options};
}

/// Runs a method of a TorchScript module so that an active network sees its operators and scopes as
/// they are written. For a `forward_fn`, and for a torch::nn model that holds such a module.
c10::IValue call_script(const torch::jit::Module& module, const std::string& method,
                        std::vector<c10::IValue> inputs, const ScriptNetwork::Kwargs& kwargs = {});

}  // namespace netfold
