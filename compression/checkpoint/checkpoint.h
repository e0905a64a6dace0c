#pragma once

#include <netfold/runtime/wrap.h>
#include <netfold/runtime/wrap_script.h>

#include <filesystem>

namespace netfold {

struct SaveOptions {
  /// Leaves out hooks and algorithms that are the user's own code. Otherwise they are an error.
  bool skip_custom = false;
};

/// Writes the weights, the graph, the hooks and each algorithm's configuration and progress to one
/// safetensors file. If that fails, or the process dies, an earlier file stays as it was.
void save(const Network& net, const std::filesystem::path& path, const SaveOptions& options = {});

/// Those of the WrapOptions that are code, and so cannot be in a file.
struct LoadOptions {
  std::vector<Comparator> comparators;
  decltype(WrapOptions::forward_fn) forward_fn;
  std::function<void(const Graph&)> on_recorded;
};

template <typename Net>
struct Loaded {
  Net net;
  /// For all the algorithms that the network had.
  Controller controller;
};

/// Gives the model the file's weights, and returns the network that was saved. The model is not
/// run, and after an error it is as it was. A shrunk network has weights of its own, and leaves the
/// model's alone.
Loaded<Network> load(std::shared_ptr<Model> model, const std::filesystem::path& path,
                     const LoadOptions& options = {});

template <std::derived_from<torch::nn::Module> Impl>
Loaded<ModuleNetwork<Impl>> load(std::shared_ptr<Impl> model, const std::filesystem::path& path,
                                 const LoadOptions& options = {}) {
  auto [net, controller] =
      load(ModuleNetwork<Impl>::adapt(model, options.forward_fn), path, options);
  return {{std::move(net), std::move(model)}, std::move(controller)};
}

template <typename Impl>
Loaded<ModuleNetwork<Impl>> load(const torch::nn::ModuleHolder<Impl>& model,
                                 const std::filesystem::path& path,
                                 const LoadOptions& options = {}) {
  return load(model.is_empty() ? nullptr : model.ptr(), path, options);
}

inline Loaded<ScriptNetwork> load(const torch::jit::Module& model,
                                  const std::filesystem::path& path,
                                  const LoadOptions& options = {}) {
  auto [net, controller] = load(ScriptNetwork::adapt(model, options.forward_fn), path, options);
  return {{std::move(net), model}, std::move(controller)};
}

namespace detail {
/// Network::copy_onto, with the algorithms that could be saved.
Network copy_with_algorithms(const Network& net, std::shared_ptr<Model> model);
}  // namespace detail

}  // namespace netfold
