#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <netfold/cli/formats.h>
#include <netfold/cli/report/cost_json.h>

namespace netfold::cli {
namespace {

/// A spreadsheet runs a cell that begins like a formula, even in quotes, unless an apostrophe
/// comes first.
std::string csv_text(const std::string& text) {
  const bool like_formula = text.find_first_of("=+-@\t\r\n") == 0;
  return absl::StrCat(like_formula ? "\"'" : "\"", absl::StrReplaceAll(text, {{"\"", "\"\""}}),
                      "\"");
}

std::string csv(const Network& net) {
  const CostReport report = net.cost();
  const auto tree = net.modules();
  std::string text = "module,class,macs,flops,pointwise_flops,parameters,uncounted\n";
  for (const ModuleInfo& module : tree->modules()) {
    const Cost& cost = report.modules.at(module.scope.path());
    absl::StrAppend(&text, csv_text(module.scope.path()), ",", csv_text(module.scope.class_name()),
                    ",", cost.macs, ",", cost.flops, ",", cost.pointwise_flops, ",",
                    cost.parameters, ",", cost.uncounted.size(), "\n");
  }
  return text;
}

std::string json(const Network& net) {
  using Json = nlohmann::ordered_json;
  Json document = detail::cost_json(net);
  document["graph"] = Json::parse(net.graph().to_json());
  return document.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

std::string points(const Network& net) {
  std::string text;
  for (const InsertionPoint& point : net.insertion_points()) {
    absl::StrAppend(&text, point.str(), "\n");
  }
  return text;
}

}  // namespace

std::string describe(const Network& net, Format format, int depth) {
  switch (format) {
    case Format::kJson:
      return json(net);
    case Format::kCsv:
      return csv(net);
    case Format::kDot:
      return net.graph().to_dot();
    case Format::kPoints:
      return points(net);
    case Format::kTable:
      break;
  }
  return net.cost().table(depth);
}

}  // namespace netfold::cli
