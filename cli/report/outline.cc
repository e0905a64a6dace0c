#include <netfold/cli/report/outline.h>

#include <algorithm>
#include <map>
#include <unordered_map>
#include <utility>

namespace netfold::detail {
namespace {

class Outliner {
 public:
  std::vector<Part> run(const Graph& graph) && {
    parts_.push_back({.is_module = true});
    for (const NodeId id : graph.order()) {
      const Node& node = graph[id];
      if (node.runs_in_eval) {
        add(group_of(node.scope), {.scope = node.scope, .node = &node});
      }
    }
    for (size_t id = 1; id < parts_.size(); ++id) {
      absorb_only_operator(parts_[id]);
    }
    for (size_t id = 0, modules = parts_.size(); id < modules; ++id) {
      while (parts_[id].children.size() > kMaxBoxes) {
        divide(id);
      }
    }
    return std::move(parts_);
  }

 private:
  size_t add(size_t parent, Part part) {
    part.parent = parent;
    parts_[parent].children.push_back(parts_.size());
    parts_.push_back(std::move(part));
    return parts_.size() - 1;
  }

  size_t group_of(const Scope& scope) {
    if (scope.depth() == 1) {
      parts_[0].scope = scope;
      parts_[0].kind = scope.class_name();
    }
    if (scope.depth() <= 1) {
      return 0;
    }
    if (const auto found = groups_.find(scope.hash()); found != groups_.end()) {
      return found->second;
    }
    const size_t id =
        add(group_of(scope.parent()), {scope.field(), scope.class_name(), scope, true});
    groups_.emplace(scope.hash(), id);
    return id;
  }

  void absorb_only_operator(Part& part) const {
    if (part.children.size() == 1 && parts_[part.children[0]].node != nullptr) {
      part.node = parts_[part.children[0]].node;
      part.children.clear();
    }
  }

  /// Puts runs of the group's children into groups of about equal size.
  void divide(size_t id) {
    const std::vector<size_t> children = std::exchange(parts_[id].children, {});
    const size_t runs = (children.size() + kMaxBoxes - 1) / kMaxBoxes;
    for (size_t run = 0; run < runs; ++run) {
      const std::string name = "part " + std::to_string(run + 1) + " of " + std::to_string(runs);
      const size_t stretch = add(id, {.name = name, .scope = parts_[id].scope});
      for (size_t at = run * children.size() / runs; at < (run + 1) * children.size() / runs;
           ++at) {
        parts_[stretch].children.push_back(children[at]);
        parts_[children[at]].parent = stretch;
      }
    }
  }

  std::vector<Part> parts_;
  std::unordered_map<uint64_t, size_t> groups_;
};

}  // namespace

std::vector<Part> outline_of(const Graph& graph) { return Outliner().run(graph); }

std::vector<bool> open_parts(const std::vector<Part>& parts, size_t root) {
  std::vector<bool> open(parts.size());
  size_t boxes = 1;
  for (std::vector<size_t> level{root}; !level.empty();) {
    std::map<std::string, std::vector<size_t>> by_class;
    for (const size_t id : std::exchange(level, {})) {
      if (!parts[id].children.empty()) {
        by_class[parts[id].kind].push_back(id);
      }
    }
    for (const auto& [kind, groups] : by_class) {
      size_t added = 0;
      std::ranges::for_each(groups, [&](size_t id) { added += parts[id].children.size() - 1; });
      if (boxes + added > kMaxBoxes) {
        continue;
      }
      boxes += added;
      for (const size_t id : groups) {
        open[id] = true;
        level.insert(level.end(), parts[id].children.begin(), parts[id].children.end());
      }
    }
  }
  return open;
}

}  // namespace netfold::detail
