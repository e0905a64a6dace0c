#pragma once

#include <netfold/runtime/detail/tracer.h>
#include <netfold/runtime/hooks/transfer.h>
#include <netfold/runtime/models/model.h>

namespace netfold::detail {

/// Throws the Error by which a hook refuses a change to `module`.
[[noreturn]] void refuse_change(const std::string& hook, const InsertionPoint& point,
                                const Scope& module, std::string_view why);

/// Where a transfer takes each hook.
class TransferPlan {
 public:
  /// Throws an Error if a hook refuses. `foreign` are the model's own hooks, which its front end
  /// moves.
  TransferPlan(const Transfer& transfer, std::shared_ptr<const Snapshot> before,
               const std::vector<HookInfo>& foreign);

  /// All commands, with their points in the changed model. Throws an Error if one has no place
  /// there.
  std::vector<InsertionCommand> commands(const Points& after) const;

 private:
  enum class Fate : uint8_t { kStays, kRemoved, kMovesInside, kMovesToInputs, kMovesToOutputs };

  /// The scope that the point lies in, and which of the sources holds that; or -1.
  std::pair<Scope, int> locate(const InsertionPoint& point) const;
  Fate decide(const std::string& name, const InsertionPoint& point) const;
  bool is_edge_of(const InsertionPoint& point, const Scope& module) const;
  InsertionPoint same_place_inside(const InsertionCommand& command, const Points& after) const;

  const Transfer& transfer_;
  std::shared_ptr<const Snapshot> before_;
  std::vector<Scope> sources_;
  std::vector<Fate> fates_;
};

}  // namespace netfold::detail
