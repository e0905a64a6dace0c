#include <netfold/compression/quantization/detail/float_operators.h>

namespace netfold::detail {
namespace {

/// For a node whose weight the operator table knows.
std::string layer_reason(const Node& node, const QuantizationSettings& settings,
                         const std::set<PortId>& rounded) {
  if (!node.runs_in_eval) {
    return "it runs only in training";
  }
  if (!settings.weights.reach.includes(node)) {
    return "its scope is ignored";
  }
  for (int32_t index = 0; std::cmp_less(index, node.ports.size()); ++index) {
    const Port& port = node.ports[index];
    if (port.channel_axis && !port.floating) {
      return "its weight is " + port.dtype + " already";
    }
    if (port.operand && port.floating && port.weight == kNoWeight &&
        !rounded.contains({node.id, index})) {
      return "the configuration leaves its input in float";
    }
  }
  return node.metatype == Metatype::kRecurrent
             ? "its weights and input are rounded, but not its state"
             : "";
}

}  // namespace

std::string float_reason(const Graph& graph, const Node& node, const QuantizationSettings& settings,
                         const std::set<PortId>& rounded) {
  const auto reads = [&](auto test) { return std::ranges::any_of(node.ports, test); };
  if (node.runs_in_eval && multiplies_indices(graph, node)) {
    return "it multiplies positions or a mask";
  }
  if (reads([](const Port& port) { return port.channel_axis.has_value(); })) {
    return layer_reason(node, settings, rounded);
  }
  if (node.metatype == Metatype::kUnknown &&
      reads([](const Port& port) { return port.weight != kNoWeight && port.shape.size() > 1; })) {
    return "the operator table has no entry for " + node.op;
  }
  const bool applies_parameter =
      reads(&Port::parameter) && !node.outputs.empty() && node.outputs[0].weight == kNoWeight;
  if (applies_parameter && node.metatype == Metatype::kNormalization) {
    return "normalization needs more than 8 bits";
  }
  if (is_a(node.metatype, Metatype::kProduct) && applies_parameter && reads([](const Port& port) {
        return port.operand && port.parameter && port.shape.size() < 2;
      })) {
    return "its weight is a vector";
  }
  return "";
}

}  // namespace netfold::detail
