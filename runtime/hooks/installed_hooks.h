#pragma once

#include <netfold/runtime/hooks/hook_info.h>
#include <netfold/runtime/hooks/module_hook.h>
#include <netfold/runtime/hooks/transfer.h>

namespace netfold {

namespace detail {
class NetworkState;
std::shared_ptr<ModuleHook> post_forward_hook(std::shared_ptr<Hook> hook);
}  // namespace detail

/// Whether a hook that leaves the network is told so.
enum class Detach : uint8_t { kYes, kNo };

/// The hooks that a network has committed. A cheap handle. Changes take effect from the next
/// forward, and are safe while others run.
class InstalledHooks {
 public:
  explicit InstalledHooks(std::shared_ptr<detail::NetworkState> state) : state_(std::move(state)) {}

  /// All of them, in running order at each point.
  std::vector<InsertionCommand> list() const;
  std::vector<InsertionCommand> list(const InsertionPoint& point) const;

  /// These throw an Error if the point has no hook of that name.
  std::shared_ptr<Hook> get(const InsertionPoint& point, const std::string& name) const;
  /// The new hook takes the old one's name, priority and position.
  void replace(const InsertionPoint& point, const std::string& name, std::shared_ptr<Hook> hook,
               Detach detach = Detach::kYes) const;
  void remove(const InsertionPoint& point, const std::string& name,
              Detach detach = Detach::kYes) const;

  /// Installs a hook object on a module, at once. `name` is unique among that module's hooks.
  void append(const std::string& module, const std::string& name,
              const std::shared_ptr<ModuleHook>& hook, int priority = priority::kDefault) const;
  /// The same for anything that make_hook takes, as a post_forward side alone.
  template <typename Fn>
    requires(!std::convertible_to<Fn, std::shared_ptr<ModuleHook>>)
  void append(const std::string& module, const std::string& name, Fn fn,
              int priority = priority::kDefault) const {
    append(module, name, detail::post_forward_hook(make_hook(std::move(fn))), priority);
  }
  /// As above, for all sides of a module's hook object.
  std::shared_ptr<ModuleHook> get(const std::string& module, const std::string& name) const;
  void replace(const std::string& module, const std::string& name,
               const std::shared_ptr<ModuleHook>& hook, Detach detach = Detach::kYes) const;
  void remove(const std::string& module, const std::string& name,
              Detach detach = Detach::kYes) const;

  /// Every hook, PyTorch's own included, by module and in running order.
  std::vector<HookInfo> describe() const;

  /// All or nothing: if a hook refuses, or anything fails, the model and the hooks are as they
  /// were.
  void transfer(const Transfer& transfer) const;

  /// Each hook that has parameters or buffers, under its key below `netfold.` in the network's
  /// state.
  std::vector<std::pair<std::string, std::shared_ptr<Hook>>> modules() const;

  /// The hooks that would be destroyed with the network, for a garbage collector. Empty while a
  /// fork or a forward holds them too. It calls nothing of the model's.
  std::vector<const Hook*> held_alone() const;

 private:
  std::shared_ptr<detail::NetworkState> state_;
};

/// describe(), as text.
std::ostream& operator<<(std::ostream& out, const InstalledHooks& hooks);

}  // namespace netfold
