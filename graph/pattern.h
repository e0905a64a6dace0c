#pragma once

#include <netfold/graph/graph.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace netfold {

namespace detail {
struct PatternPart;
}

struct MatchOptions {
  /// Each value inside a match must have no other reader, so that the match could run as one
  /// kernel.
  bool fusable = false;
};

struct PatternMatch {
  /// In the order of the graph, without the views, casts and dropouts that were looked through. The
  /// last one gives the match's result.
  std::vector<NodeId> nodes;
};

/// A shape of operators to look for in a graph.
///
///     convolution batch_norm? (relu | gelu)    each reads the one before; `?` is optional
///     activation [convolution _, convolution?] add    branches from one node into one node
///     linear{wide}                             a metatype or operator name, with a predicate
///
/// A name is a metatype if there is one of that name, and otherwise an operator; `op:linear` is
/// always the operator. `_` is any node but a view, cast or dropout, which are looked through.
class Pattern {
 public:
  using Predicate = std::function<bool(const Node&)>;
  using Predicates = std::map<std::string, Predicate, std::less<>>;

  static constexpr size_t kMaxLength = 4096;
  static constexpr int kMaxDepth = 32;

  /// Throws an Error that gives the position of a mistake.
  explicit Pattern(std::string_view text, const Predicates& predicates = {});

  /// The longest match that ends at each node, unless that node lies inside a later match. They are
  /// in the order of the graph, and the same on every run.
  std::vector<PatternMatch> find(const Graph& graph, MatchOptions options = {}) const;

  /// The operator names that it mentions.
  const std::vector<std::string>& operators() const { return operators_; }

 private:
  std::vector<std::string> operators_;
  std::shared_ptr<const detail::PatternPart> root_;
};

/// The runs of two or more nodes that an integer runtime fuses: a convolution, product or sum, then
/// any of bias, batch norm and activation.
std::vector<PatternMatch> fusable_chains(const Graph& graph);

}  // namespace netfold
