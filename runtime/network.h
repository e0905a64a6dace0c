#pragma once

#include <netfold/graph/blocks.h>
#include <netfold/graph/comparator.h>
#include <netfold/graph/graph.h>
#include <netfold/graph/point_graph.h>
#include <netfold/graph/selector.h>
#include <netfold/runtime/controller.h>
#include <netfold/runtime/cost.h>
#include <netfold/runtime/hooks/installed_hooks.h>
#include <netfold/runtime/models/model.h>

#include <filesystem>

namespace netfold {

struct WrapOptions {
  /// Further inputs, for paths that the first does not take. They do not count towards cost().
  std::vector<Example> more_examples;
  /// Selectors for what algorithms leave alone, and for all that they may touch.
  std::vector<std::string> ignored_scopes;
  std::vector<std::string> target_scopes;
  /// Class names of modules whose calls are the passes of a loop.
  std::vector<std::string> iteration_scopes;
  /// Also folds loops that are not marked.
  bool fold_loops = true;
  /// Also records each example in train mode. Otherwise the first training forward does that.
  bool record_training = true;
  std::vector<Comparator> comparators;
  /// Runs the model on an example, and returns its outputs, where one call of `forward` will not
  /// do.
  std::function<c10::IValue(const Example&)> forward_fn;
  /// Called with the graph whenever wrap, record or rebuild_graph has recorded.
  std::function<void(const Graph&)> on_recorded;
};

/// A model together with its graph and hooks; wrap() makes one. A cheap handle, like a module
/// holder: `net->parameters()`, `net->train()` and `net->to(device)` reach the model and the hooks'
/// own state.
///
/// Any number of threads may run it at once. Recording, committing and changing the mode are for
/// one thread at a time.
class Network {
 public:
  /// Records each example in eval and in train mode, and leaves the model as it was.
  Network(std::shared_ptr<Model> model, const Example& example, WrapOptions options);
  explicit Network(std::shared_ptr<detail::NetworkState> state) : state_(std::move(state)) {}

  std::shared_ptr<torch::nn::Module> ptr() const;
  torch::nn::Module* operator->() const { return ptr().get(); }

  Graph graph() const;
  /// The graph with a node for each operator hook and weight hook.
  Graph compressed_graph() const;
  /// The model's modules and weights.
  std::shared_ptr<const ModuleTree> modules() const;
  CostReport cost() const;
  /// Writes one self-contained HTML file about the cost, the graph and the hooks. With hooks, it
  /// runs the examples to measure each layer's error. The library netfold::report defines it.
  void report(const std::filesystem::path& path) const;

  /// Pattern::find on the graph. A name that is no metatype or operator is an Error.
  std::vector<PatternMatch> find(const Pattern& pattern, MatchOptions options = {}) const;
  std::vector<Block> blocks() const { return find_blocks(graph()); }
  std::vector<PointVertex> point_graph(PointGraphOptions options = {}) const {
    return netfold::point_graph(graph(), options);
  }
  /// The dotted paths of the modules of this class, each once.
  std::vector<std::string> modules_of_type(const std::string& class_name) const;
  /// Whether a node's address, a scope or a dotted path is or lies in a module that has weights and
  /// no submodules.
  bool in_weighted_layer(const std::string& name) const;
  /// The nodes in and below a module, in the order of the graph.
  std::vector<NodeId> nodes_of(const std::string& module) const;

  /// The tensors of the first example.
  std::vector<InputInfo> input_infos() const;
  /// Every example that added a path. A loaded network has stand-ins of their shapes, or none.
  const std::vector<Example>& examples() const;
  /// Throws an Error from `function` if there is no example.
  void require_example(std::string_view function) const;
  /// Runs the first example through the hooks, as dry_run does.
  void dummy_forward() const;
  /// Runs a copy of `example` in eval mode without gradients, and leaves the model as it was.
  /// Returns false if it left the recorded paths.
  bool dry_run(const Example& example) const;
  /// A dry run's calls, one on each line, with the node that each matched and how.
  std::string explain(const Example& example) const;
  /// Adds the paths that `example` takes in eval and in train mode. Hooks stay where they are.
  void record(const Example& example);
  /// Records the examples anew, after the model's code or modules have changed. Hooks keep their
  /// addresses; if one is gone, that is an error and nothing changes.
  void rebuild_graph();
  /// Calls, as `scope/operator`, that matched no node and ran without operator hooks since the last
  /// recording. Views and casts, which come and go with sizes and layouts, are left out.
  std::vector<std::string> unseen() const;

  /// Those inside `target_scopes` and outside `ignored_scopes`.
  std::vector<InsertionPoint> insertion_points(const PointFilter& filter = {}) const;
  const ScopeFilter& scope_filter() const;
  /// Throws an Error if one of the filter's selectors matches nothing in this network.
  void require_matches(const ScopeFilter& filter, std::string_view function) const;

  /// These only queue.
  void register_insertion_command(InsertionCommand command);
  void register_algorithm(std::shared_ptr<AlgorithmBuilder> builder);
  /// Installs all that is queued or, if anything fails, nothing. The queue is empty either way.
  Controller commit();
  /// Those of all commits so far. A fork and a copy start with none.
  const Controller::Algorithms& algorithms() const;
  InstalledHooks hooks() const { return InstalledHooks(state_); }
  /// Frees the model's parameters that run only in packed form, and returns their bytes. They keep
  /// their shapes and read as NaN, so the model no longer works without the network.
  int64_t release_float_weights();

  /// A network on the same model that starts with this one's graph and hooks and then goes its own
  /// way, for trying things out. It calls no hook's attach or detach side.
  Network fork() const;
  /// A network with this one's graph and copies of its hooks, on a copy of the model.
  Network copy_onto(std::shared_ptr<Model> model) const;

  /// For front ends: the model, and what a Forward of it needs.
  const std::shared_ptr<Model>& model() const;
  std::shared_ptr<detail::Tracer> tracer() const;
  /// Calls the model on copies of the arguments in hand, inside a Forward made of these two.
  using Repeat = std::function<void(detail::Session&, ForwardOptions)>;
  /// Runs the ForwardHooks before a whole forward, and gives its ForwardOptions::on_outputs.
  OutputListener announce_forward(const Repeat& repeat) const;

 private:
  std::shared_ptr<detail::NetworkState> state_;
};

}  // namespace netfold
