#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <netfold/cli/report/drawings.h>
#include <netfold/cli/report/layout.h>
#include <netfold/cli/report/outline.h>
#include <netfold/graph/detail/dot.h>

#include <set>

namespace netfold::detail {
namespace {

using Json = nlohmann::json;

/// `text` for the inside of a quoted DOT label: valid UTF-8 on one line, of a length that fits a
/// box.
std::string label_text(const std::string& text) {
  constexpr size_t kMaxCharacters = 40;
  const auto valid = Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace))
                         .get<std::string>();
  std::string shown;
  size_t characters = 0;
  for (const unsigned char byte : valid) {
    if ((byte & 0xC0) != 0x80 && ++characters > kMaxCharacters) {
      shown += "…";
      break;
    }
    shown += byte < ' ' ? ' ' : static_cast<char>(byte);
  }
  return dot_escaped(shown);
}

std::string counted(size_t count, const char* noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : "s");
}

std::string title_of(const Part& part) {
  return absl::StrCat(part.name, part.name.empty() || part.kind.empty() ? "" : " · ", part.kind);
}

/// The hooks by where they show: on a node, or on a module.
class HookIndex {
 public:
  explicit HookIndex(const Network& net) : tree_(net.modules()) {
    for (InsertionCommand& command : net.hooks().list()) {
      auto& table = command.point.on_operator() ? on_nodes_
                    : command.point.on_module() ? on_modules_
                                                : on_weights_;
      table[command.point.address].push_back(std::move(command));
    }
  }

  /// The part's own hooks, without those of its children.
  std::vector<const InsertionCommand*> of(const Part& part) const {
    std::vector<const InsertionCommand*> hooks;
    const auto add = [&](const Table& table, const std::string& key) {
      if (const auto found = table.find(key); found != table.end()) {
        std::ranges::for_each(found->second, [&](const auto& hook) { hooks.push_back(&hook); });
      }
    };
    if (const ModuleId id = part.is_module ? tree_->find_module(part.scope.str()) : kNoModule;
        id != kNoModule) {
      add(on_modules_, tree_->modules()[tree_->modules()[id].canonical].scope.str());
    }
    if (part.node != nullptr) {
      for (int port = 0; std::cmp_less(port, part.node->ports.size()); ++port) {
        const WeightId weight = part.node->ports[port].weight;
        const bool stored = !std::ranges::contains(part.node->edges, port, &Edge::port);
        if (weight != kNoWeight && stored) {
          add(on_weights_, tree_->weights()[weight].name);
        }
      }
      add(on_nodes_, part.node->address);
    }
    return hooks;
  }

 private:
  using Table = std::map<std::string, std::vector<InsertionCommand>>;

  std::shared_ptr<const ModuleTree> tree_;
  Table on_nodes_;
  Table on_modules_;
  Table on_weights_;
};

/// What the drawings of one network share.
struct Subject {
  Graph graph;
  std::vector<Part> parts;
  HookIndex hooks;
};

/// The DOT source of one part. Elements are called `p` and their part's number.
class Drawing {
 public:
  Drawing(const Subject& subject, size_t root)
      : subject_(subject), open_(open_parts(subject.parts, root)), root_(root) {
    // The limits bound the time that densely connected modules take.
    dot_ =
        "digraph {\n"
        "graph [bgcolor=transparent, ranksep=0.28, nodesep=0.3, nslimit=4, nslimit1=4, mclimit=0.5,"
        " newrank=true, fontname=Helvetica, fontsize=11, labeljust=l, style=rounded];\n"
        "node [shape=box, style=rounded, fontname=Helvetica, fontsize=11, height=0.3,"
        " margin=\"0.16,0.05\"];\n"
        "edge [arrowsize=0.6];\n";
    add_part(root);
    add_edges();
    dot_ += "}\n";
  }

  const std::string& dot() const { return dot_; }
  const Json& boxes() const { return boxes_; }
  const std::vector<size_t>& collapsed() const { return collapsed_; }

 private:
  struct Contents {
    size_t operators = 0;
    size_t hooks = 0;
    bool loops = false;
  };

  void add_part(size_t id) {
    const Part& part = subject_.parts[id];
    std::string tip = part.node != nullptr ? part.node->address : part.scope.str();
    std::map<std::string, int> hooks;
    for (const InsertionCommand* command : subject_.hooks.of(part)) {
      ++hooks[command->name];
      absl::StrAppend(&tip, "\n", command->name, " at ", command->point.str());
    }
    boxes_[absl::StrCat("p", id)] = {{"tip", tip}};
    const std::string marks =
        label_text(absl::StrJoin(hooks, ", ", [](auto* out, const auto& hook) {
          absl::StrAppend(out, hook.first, hook.second > 1 ? absl::StrCat(" ×", hook.second) : "");
        }));
    if (open_[id]) {
      add_cluster(id, marks);
    } else if (part.node != nullptr) {
      add_operator(id, marks);
    } else {
      add_collapsed(id);
    }
  }

  void add_cluster(size_t id, const std::string& marks) {
    const Part& part = subject_.parts[id];
    const bool framed = id != root_ || !marks.empty();
    if (framed) {
      absl::StrAppend(&dot_, "subgraph cluster", id, " {\nid=p", id, "; class=\"",
                      marks.empty() ? "plain" : "hooked", "\"; label=\"",
                      label_text(title_of(part)), marks.empty() ? "" : "  ◆ ", marks, "\";\n");
    }
    std::ranges::for_each(part.children, [&](size_t child) { add_part(child); });
    dot_ += framed ? "}\n" : "";
  }

  void add_operator(size_t id, const std::string& marks) {
    const Part& part = subject_.parts[id];
    const Node& node = *part.node;
    collect(id, id);
    std::string label =
        label_text(part.name) + (part.name.empty() ? "" : " · ") + label_text(node.op);
    if (!node.outputs.empty() && !node.outputs[0].shape.empty()) {
      absl::StrAppend(&label, "   ", absl::StrJoin(node.outputs[0].shape, "×"));
    }
    if (node.in_loop) {
      absl::StrAppend(&label, "\\nloop, ", counted(node.calls, "call"));
    }
    absl::StrAppend(&label, marks.empty() ? "" : "\\n◆ ", marks);
    const bool is_end = node.metatype == Metatype::kInput || node.metatype == Metatype::kOutput;
    const char* kind = is_end ? "end" : (node.work.macs > 0 ? "heavy" : "light");
    add_box(id, label, kind, node.in_loop, !marks.empty());
  }

  void add_collapsed(size_t id) {
    const Contents contents = collect(id, id);
    collapsed_.push_back(id);
    add_box(id,
            absl::StrCat(label_text(title_of(subject_.parts[id])), "\\n",
                         counted(contents.operators, "operator"), contents.loops ? ", loop" : "",
                         contents.hooks > 0 ? "  ◆ " + counted(contents.hooks, "hook") : ""),
            "collapsed", contents.loops, contents.hooks > 0);
  }

  void add_box(size_t id, const std::string& label, const char* kind, bool loops, bool hooked) {
    absl::StrAppend(&dot_, "p", id, " [id=p", id, ", label=\"", label, "\", class=\"", kind,
                    hooked ? " hooked" : "", loops ? " loop" : "", "\"];\n");
  }

  /// Assigns the operators at and below `id` to the box.
  Contents collect(size_t id, size_t box) {
    const Part& part = subject_.parts[id];
    Contents contents{.hooks = subject_.hooks.of(part).size()};
    if (part.node != nullptr) {
      box_of_[part.node->id] = absl::StrCat("p", box);
      contents.operators = 1;
      contents.loops = part.node->in_loop;
    }
    for (const size_t child : part.children) {
      const Contents inner = collect(child, box);
      contents = {contents.operators + inner.operators, contents.hooks + inner.hooks,
                  contents.loops || inner.loops};
    }
    return contents;
  }

  void add_edges() {
    std::set<std::tuple<std::string, std::string, bool>> edges;
    std::set<std::string> outside;
    for (const auto& [id, box] : box_of_) {
      for (const Edge& edge : subject_.graph[id].edges) {
        if (const auto from = box_of_.find(edge.producer); from != box_of_.end()) {
          if (from->second != box || edge.carried) {
            edges.emplace(from->second, box, edge.carried);
          }
        } else if (subject_.graph[edge.producer].runs_in_eval) {
          edges.emplace(*outside.insert("in").first, box, false);
        }
      }
      for (const Use& use : subject_.graph.uses(id)) {
        if (use.node.runs_in_eval && !box_of_.contains(use.node.id)) {
          edges.emplace(box, *outside.insert("out").first, false);
        }
      }
    }
    for (const std::string& end : outside) {
      absl::StrAppend(&dot_, end, " [class=end];\n");
    }
    for (const auto& [from, to, carried] : edges) {
      // Reversed, a carried edge does not disturb the ranks.
      absl::StrAppend(&dot_, carried ? to : from, " -> ", carried ? from : to,
                      carried ? " [dir=back, style=dashed, class=carried, weight=0]" : "", ";\n");
    }
  }

  const Subject& subject_;
  std::vector<bool> open_;
  size_t root_;
  std::string dot_;
  Json boxes_ = Json::object();
  std::vector<size_t> collapsed_;
  std::map<NodeId, std::string> box_of_;
};

}  // namespace

Json draw_graph(const Network& net) {
  const Graph graph = net.graph();
  const Subject subject{graph, outline_of(graph), HookIndex(net)};
  struct Request {
    size_t part;
    Json parent;
  };
  std::vector<Request> requests{{0, nullptr}};
  Json drawings = Json::array();
  for (size_t index = 0; index < requests.size(); ++index) {
    const Drawing drawing(subject, requests[index].part);
    Json boxes = drawing.boxes();
    for (const size_t id : drawing.collapsed()) {
      if (requests.size() < kMaxDrawings) {
        boxes[absl::StrCat("p", id)]["opens"] = requests.size();
        requests.push_back({id, index});
      }
    }
    const Part& part = subject.parts[requests[index].part];
    const std::string& name = part.is_module ? part.scope.path() : part.name;
    drawings.push_back({{"name", name.empty() ? part.kind : name},
                        {"parent", requests[index].parent},
                        {"svg", dot_to_svg(drawing.dot())},
                        {"boxes", std::move(boxes)}});
  }
  return drawings;
}

}  // namespace netfold::detail
