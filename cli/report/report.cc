#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <netfold/cli/report/cost_json.h>
#include <netfold/cli/report/drawings.h>
#include <netfold/cli/report/layout.h>
#include <netfold/cli/report/outline.h>
#include <netfold/cli/report/page.h>
#include <netfold/compression/checkpoint/detail/file.h>
#include <netfold/compression/layer_error.h>
#include <netfold/runtime/suspend_tracing.h>

#include <cmath>

namespace netfold {
namespace {

using Json = nlohmann::ordered_json;

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json layers_json(const Network& net) {
  const Graph graph = net.graph();
  Json rows = Json::array();
  for (const LayerError& layer : layer_errors(net)) {
    const Node& node = graph.at(layer.address);
    Json snr = or_null(layer.snr_db);
    if (layer.snr_db && std::isinf(*layer.snr_db)) {
      snr = *layer.snr_db > 0 ? "Infinity" : "-Infinity";  // JSON has no such number.
    }
    rows.push_back({{"address", layer.address},
                    {"path", node.scope.path()},
                    {"op", node.address.substr(node.address.rfind('/') + 1)},
                    {"macs", node.work.macs},
                    {"weight_bits", or_null(layer.weight_bits)},
                    {"input_bits", or_null(layer.input_bits)},
                    {"sparsity", layer.sparsity},
                    {"snr_db", std::move(snr)}});
  }
  return rows;
}

}  // namespace

void Network::report(const std::filesystem::path& path) const {
  const SuspendTracing suspended;
  detail::require_graphviz();
  detail::AtomicFile file(path, "report");

  Json data = detail::cost_json(*this);
  const size_t hook_count = hooks().list().size();
  data["hooks"] = hook_count;
  data["examples"] = examples().size();
  data["layers"] = hook_count == 0 ? Json::array() : layers_json(*this);
  data["max_boxes"] = detail::kMaxBoxes;
  data["max_drawings"] = detail::kMaxDrawings;
  data["drawings"] = detail::draw_graph(*this);

  // Without a literal `<`, no name can end the script element that holds the data.
  const std::string text = absl::StrReplaceAll(
      data.dump(-1, ' ', false, Json::error_handler_t::replace), {{"<", "\\u003c"}});
  const std::string page = absl::StrReplaceAll(std::string(detail::page_template()),
                                               {{std::string(detail::kDataMarker), text}});
  file.write(page.data(), page.size());
  file.commit();
}

}  // namespace netfold
