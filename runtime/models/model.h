#pragma once

#include <netfold/runtime/example.h>
#include <netfold/runtime/forward.h>
#include <netfold/runtime/hooks/hook_info.h>
#include <netfold/runtime/models/map_tensors.h>
#include <netfold/runtime/module_tree.h>
#include <torch/nn/module.h>

namespace netfold {

/// Parameters and buffers, by their first keys in the model's state.
using Weights = std::map<std::string, at::Tensor>;

/// What a Network needs from a front end: torch::nn, TorchScript or Python.
class Model {
 public:
  Model() = default;
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  virtual ~Model() = default;

  /// Adds its modules and weights to the empty `tree`.
  virtual ModuleTree describe(ModuleTree tree) const = 0;
  /// True if its modules need not announce their calls.
  virtual bool guesses_scopes() const = 0;

  virtual bool is_training() const = 0;
  virtual void train(bool on) = 0;
  /// Returns a function that puts back every module's mode, and whatever else of the front end's
  /// own a forward may change.
  virtual std::function<void()> save_state() = 0;

  /// A copy that shares no tensor with `example`.
  virtual Example copy(const Example& example) const;
  /// The example with nothing in `foreign`, if it can be put so. `copy` takes that form too.
  virtual std::optional<Example> without_foreign(const Example& example) const { return example; }
  /// Calls the model inside a Forward of `session`, or inside several.
  virtual void run(detail::Session& session, const Example& example) = 0;
  /// The hooks that the front end itself has on its modules. Their points give dotted paths.
  virtual std::vector<HookInfo> own_hooks() const { return {}; }
  /// The keys of buffers that are no part of the model's state.
  virtual std::vector<std::string> transient_weights() const { return {}; }
  /// Registers its weights in `network` under their own keys.
  virtual void expose(torch::nn::Module& /*network*/) const {}
  /// A copy whose modules hold these tensors in place of its own; null if it cannot be copied.
  virtual std::shared_ptr<Model> with_weights(const Weights& /*weights*/) const { return nullptr; }
};

/// Passes a C++ call's tensors through the input and output nodes, which it numbers in order.
class NumberedForward : public Forward {
 public:
  using Forward::Forward;

  template <typename T>
  T inputs(T value) {
    detail::map_in_place(value, [this](const at::Tensor& tensor) {
      return input(std::to_string(inputs_++), tensor);
    });
    return value;
  }

  /// Makes the call and finishes the forward.
  template <typename Call>
  auto outputs_of(const Call& call) {
    if constexpr (std::is_void_v<decltype(call())>) {
      call();
      finish();
    } else {
      auto result = call();
      int count = 0;
      detail::map_in_place(result, [&](const at::Tensor& tensor) {
        return output(std::to_string(count++), tensor);
      });
      finish();
      return result;
    }
  }

 private:
  int inputs_ = 0;
};

}  // namespace netfold
