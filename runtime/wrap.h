#pragma once

#include <netfold/runtime/models/call_forward.h>
#include <netfold/runtime/models/nn_model.h>
#include <netfold/runtime/network.h>
#include <torch/nn/pimpl.h>

namespace netfold {

/// A Network that can be called as its torch::nn model can.
template <typename Impl>
class ModuleNetwork : public Network {
 public:
  ModuleNetwork(std::shared_ptr<Impl> module, const Example& example, WrapOptions options)
      : Network(adapt(module, options.forward_fn), example, options), module_(std::move(module)) {}

  /// Gives a network on adapt(module), or a fork of one, its model's interface.
  ModuleNetwork(Network network, std::shared_ptr<Impl> module)
      : Network(std::move(network)), module_(std::move(module)) {}

  /// Takes the arguments, and gives the result, of the model's forward.
  template <typename... Args>
  auto operator()(Args&&... args) const {
    return call([this](auto&... given) { return module_->forward(given...); },
                std::forward<Args>(args)...);
  }
  template <typename... Args>
  auto forward(Args&&... args) const {
    return (*this)(std::forward<Args>(args)...);
  }

  /// Runs `function(args...)` as one forward of the network: for what `forward_fn` does, or for a
  /// method or a submodule, with `{.partial = true}`.
  template <typename Function, typename... Args>
    requires(!std::same_as<Function, ForwardOptions>)
  auto call(const Function& function, Args&&... args) const {
    return call(ForwardOptions(), function, std::forward<Args>(args)...);
  }
  template <typename Function, typename... Args>
  auto call(ForwardOptions options, const Function& function, Args&&... args) const {
    const auto run = [&, partial = options.partial](NumberedForward& forward,
                                                    const TensorMap& copy) {
      // Braces keep the order. What holds no tensor is passed on as it came.
      std::tuple<Held<Args>...> held{hold(forward, args, partial, copy)...};
      return forward.outputs_of([&] { return std::apply(function, held); });
    };
    options.training = module_->is_training();
    if (!options.partial) {
      options.on_outputs = announce_forward([&run](detail::Session& session, ForwardOptions again) {
        NumberedForward forward(session, std::move(again));
        run(forward, detail::tensor_copier());
      });
    }
    NumberedForward forward(tracer(), std::move(options));
    return run(forward, nullptr);
  }

  const std::shared_ptr<Impl>& module() const { return module_; }

  /// The module with this scope or dotted path. Throws an Error if the model has none.
  std::shared_ptr<torch::nn::Module> module(const std::string& name) const {
    return detail::find_submodule(module_, *modules(), name);
  }

  static std::shared_ptr<Model> adapt(const std::shared_ptr<Impl>& module,
                                      const decltype(WrapOptions::forward_fn)& forward_fn) {
    if (!module) {
      throw Error("wrap", "the model is null.");
    }
    return detail::nn_model(module,
                            [module, forward_fn](NumberedForward& forward, const Example& example) {
                              if (forward_fn) {
                                forward.outputs_of([&] { return forward_fn(example); });
                              } else {
                                detail::call_forward(*module, forward, example);
                              }
                            });
  }

 private:
  template <typename T>
  using Held = std::conditional_t<detail::holds_tensors<std::decay_t<T>>(), std::decay_t<T>, T&>;

  template <typename T>
  static Held<T> hold(NumberedForward& forward, T& value, bool partial, const TensorMap& copy) {
    if constexpr (std::is_reference_v<Held<T>>) {
      return value;
    } else {
      Held<T> held = value;
      if (copy) {
        detail::map_in_place(held, copy);
      }
      return partial ? held : forward.inputs(std::move(held));
    }
  }

  std::shared_ptr<Impl> module_;
};

/// Records the model's graph, and returns a network that shares its weights. The model's weights
/// and modes and the random generator stay as they were, also if this throws.
template <std::derived_from<torch::nn::Module> Impl>
ModuleNetwork<Impl> wrap(std::shared_ptr<Impl> model, const Example& example,
                         WrapOptions options = {}) {
  return {std::move(model), example, std::move(options)};
}

template <typename Impl>
ModuleNetwork<Impl> wrap(const torch::nn::ModuleHolder<Impl>& model, const Example& example,
                         WrapOptions options = {}) {
  return wrap(model.is_empty() ? nullptr : model.ptr(), example, std::move(options));
}

}  // namespace netfold
