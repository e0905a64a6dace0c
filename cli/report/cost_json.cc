#include <netfold/cli/report/cost_json.h>
#include <netfold/runtime/detail/recorder.h>

namespace netfold::detail {
namespace {

using Json = nlohmann::ordered_json;

Json figures(const Cost& cost) {
  return {{"macs", cost.macs},
          {"flops", cost.flops},
          {"pointwise_flops", cost.pointwise_flops},
          {"parameters", cost.parameters},
          {"effective_macs", cost.effective_macs},
          {"bit_operations", cost.bit_operations},
          {"stored_bytes", cost.stored_bytes}};
}

}  // namespace

Json cost_json(const Network& net) {
  const CostReport cost = net.cost();
  const auto tree = net.modules();
  Json inputs = Json::array();
  for (const InputInfo& input : net.input_infos()) {
    inputs.push_back(
        {{"name", input.keyword}, {"shape", input.shape}, {"dtype", dtype_name(input.dtype)}});
  }
  Json modules = Json::array();
  for (const ModuleInfo& module : tree->modules()) {
    Json row = {{"path", module.scope.path()},
                {"class", module.scope.class_name()},
                {"parent", module.parent == kNoModule ? Json() : Json(module.parent)}};
    row.update(figures(cost.modules.at(module.scope.path())));
    modules.push_back(std::move(row));
  }
  return {{"model", tree->modules().front().scope.class_name()},
          {"inputs", std::move(inputs)},
          {"total", figures(cost)},
          {"uncounted", cost.uncounted},
          {"modules", std::move(modules)}};
}

}  // namespace netfold::detail
