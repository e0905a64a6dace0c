#include <netfold/runtime/detail/scope_stack.h>

namespace netfold::detail {
namespace {

/// Of the modules that share a weight, prefers one inside the open scope, and gives a tied table to
/// the embedding only for a look-up.
const Scope& owner(const ModuleTree& tree, const Level& level, WeightId weight, bool is_embedding) {
  const auto rank = [&](ModuleId module) {
    const Scope& scope = tree.modules()[module].scope;
    const bool embeds = scope.class_name().contains("Embedding");
    return std::tuple(!level.scope->contains(scope), embeds != is_embedding, scope.depth());
  };
  return tree.modules()[std::ranges::min(tree.weights()[weight].owners, {}, rank)].scope;
}

Scope within(const Level& level, const Scope& guess) {
  return !level.exact && level.scope->contains(guess) ? guess : *level.scope;
}

}  // namespace

Scope ScopeGuesser::next(const ModuleTree& tree, const Level& level, WeightId weight,
                         bool is_embedding) {
  if (weight == kNoWeight) {
    return within(level, around_);
  }
  const Scope& scope = owner(tree, level, weight, is_embedding);
  around_ = scope.parent();
  return scope;
}

Scope ScopeGuesser::guess(const ModuleTree& tree, const Level& level, WeightId weight,
                          WeightId last) {
  ScopeGuesser guesser;
  guesser.next(tree, level, last, false);
  return guesser.next(tree, level, weight, false);
}

}  // namespace netfold::detail
