#pragma once

#include <netfold/runtime/hooks/hook.h>

namespace netfold {

namespace detail {
class NetworkState;
}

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

  /// Each hook that has parameters or buffers, under its key below `netfold.` in the network's
  /// state.
  std::vector<std::pair<std::string, std::shared_ptr<Hook>>> modules() const;

  /// The hooks that would be destroyed with the network, for a garbage collector. Empty while a
  /// fork or a forward holds them too. It calls nothing of the model's.
  std::vector<const Hook*> held_alone() const;

 private:
  std::shared_ptr<detail::NetworkState> state_;
};

}  // namespace netfold
