#pragma once

#include <netfold/runtime/detail/tracer.h>
#include <netfold/runtime/network.h>

namespace netfold::detail {

/// The name of the child module under which a network keeps its hooks' state.
inline constexpr const char* kHooksModule = "netfold";

/// See InstalledHooks::modules.
std::vector<std::pair<std::string, std::shared_ptr<Hook>>> stateful_hooks(
    std::span<const InsertionCommand> commands);

/// What the handles of one Network share. As a module it shows the model's weights under their own
/// keys, and the hooks' beside them.
class NetworkState : public torch::nn::Module {
 public:
  /// `is_fork` keeps it from calling hooks' attach and detach sides, and from showing any weights.
  NetworkState(std::shared_ptr<Model> model, std::shared_ptr<Tracer> tracer, ScopeFilter filter,
               bool is_fork);
  NetworkState(const NetworkState&) = delete;
  NetworkState& operator=(const NetworkState&) = delete;
  ~NetworkState() override;

  void train(bool on) override;
  bool is_training() const noexcept override { return model->is_training(); }

  /// Takes up the modules and tensors that the model holds now.
  void follow_model() const;
  std::shared_ptr<const Snapshot> snapshot() const;

  /// Registers the model's weights and submodules anew.
  void show_model();

  /// Publishes `next`, attaching the hooks that it adds and detaching those that it drops. If an
  /// attach side throws, nothing changes.
  void adopt(const Snapshot& next, Detach detach);
  void change_hooks(
      const std::function<void(const Snapshot&, std::vector<InsertionCommand>&)>& change,
      Detach detach);
  /// Replaces the graph by a new recording of the examples, with the hooks where `place_hooks` puts
  /// them in it. If anything throws, nothing changes.
  void record_anew(std::string_view function,
                   const std::function<std::vector<InsertionCommand>(const Points&)>& place_hooks);
  void announce_recording() const;
  /// Checks, names and installs the queued commands.
  void install_queued(const std::string& owner);

  std::shared_ptr<Model> model;
  std::shared_ptr<Tracer> tracer;
  ScopeFilter filter;
  std::vector<Example> examples;
  Controller::Algorithms algorithms;
  bool record_training = true;
  std::function<void(const Graph&)> on_recorded;
  std::vector<InsertionCommand> queued_commands;
  std::vector<std::shared_ptr<AlgorithmBuilder>> queued_builders;

 private:
  void show_hooks(std::span<const InsertionCommand> commands);

  bool is_fork_;
  /// Recursive, because an attach or detach side may change hooks itself.
  std::recursive_mutex hooks_mutex_;
};

}  // namespace netfold::detail
