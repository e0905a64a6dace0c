#include <netfold/cli/report/layout.h>
#include <netfold/graph/error.h>

#ifdef NETFOLD_HAS_GRAPHVIZ

#include <absl/cleanup/cleanup.h>
#include <gvc.h>

#include <cstdlib>
#include <memory>
#include <mutex>

namespace netfold::detail {
namespace {

[[noreturn]] void fail(const std::string& step) {
  const std::unique_ptr<char, void (*)(void*)> cause(aglasterr(), std::free);
  throw Error("report", "Graphviz could not " + step + ": " + (cause ? cause.get() : "no cause."));
}

/// The type of the length depends on Graphviz's version.
template <typename Length>
std::string render(int (*render_data)(GVC_t*, graph_t*, const char*, char**, Length*),
                   GVC_t* context, graph_t* graph) {
  char* data = nullptr;
  Length length = 0;
  const absl::Cleanup release = [&] { gvFreeRenderData(data); };
  if (render_data(context, graph, "svg", &data, &length) != 0 || data == nullptr) {
    fail("write SVG");
  }
  const std::string_view document(data, length);
  return std::string(document.substr(document.find("<svg")));
}

}  // namespace

void require_graphviz() {}

std::string dot_to_svg(const std::string& dot) {
  // Graphviz keeps its parser and its errors in globals.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const absl::Cleanup restore_messages = [level = agseterr(AGMAX)] { agseterr(level); };
  // Loading the plugins takes longer than most layouts, so one context serves them all.
  static GVC_t* const context = gvContext();

  const std::unique_ptr<graph_t, int (*)(graph_t*)> graph(agmemread(dot.c_str()), agclose);
  if (!graph) {
    fail("read the graph");
  }
  if (gvLayout(context, graph.get(), "dot") != 0) {
    fail("lay out the graph");
  }
  const absl::Cleanup free_layout = [&] { gvFreeLayout(context, graph.get()); };
  return render(&gvRenderData, context, graph.get());
}

}  // namespace netfold::detail

#else

namespace netfold::detail {
namespace {

[[noreturn]] void refuse() {
  throw Error("report",
              "this netfold was built without Graphviz, which lays out the graph. Install its C "
              "library (libgraphviz-dev on Debian, graphviz on conda-forge) and build again.");
}

}  // namespace

void require_graphviz() { refuse(); }

std::string dot_to_svg(const std::string& /*dot*/) { refuse(); }

}  // namespace netfold::detail

#endif
