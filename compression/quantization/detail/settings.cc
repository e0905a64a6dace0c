#include <netfold/compression/quantization/detail/settings.h>

namespace netfold::detail {
namespace {

constexpr int64_t kDefaultSamples = 300;

ConfigSection::Names precision_keys() { return {"mode", "bits", "per_channel", "signed"}; }

Precision read_precision(const ConfigSection& section, Precision precision) {
  precision.bits = static_cast<int>(section.integer("bits", precision.bits, {.min = 2, .max = 8}));
  precision.symmetric =
      section.choice("mode", precision.symmetric, {{"symmetric", true}, {"asymmetric", false}});
  precision.per_channel = section.boolean("per_channel", precision.per_channel);
  if (section.has("signed")) {
    precision.is_signed = section.boolean("signed", true);
  }
  return precision;
}

GroupSettings read_group(const AlgorithmSetup& setup, std::string_view key, Precision defaults) {
  const ConfigSection section = setup.section.child(key);
  section.allow(precision_keys(), {"ignored_scopes", "target_scopes"});
  GroupSettings group{read_precision(section, defaults), setup.reach.narrowed(section, setup.net)};
  for (const auto& [text, entry] : setup.section.child("scope_overrides").child(key).entries()) {
    entry.allow(precision_keys());
    read_precision(entry, {});
    const Selector selector(text);
    selector.require_match(setup.net.graph().nodes(), {}, "compress", "scope_overrides entry");
    group.overrides.emplace_back(selector, entry);
  }
  return group;
}

void read_ranges(const ConfigSection& range, QuantizationSettings& settings) {
  using enum RangeMethod;
  // A weight is one sample, whose percentiles are then exact.
  const auto [for_weights, for_activations] = range.choice<std::pair<RangeMethod, RangeMethod>>(
      "type", {kMinMax, kMinMax},
      {{"min_max", {kMinMax, kMinMax}},
       {"mean_min_max", {kMinMax, kMeanMinMax}},
       {"mixed_min_max", {kMinMax, kMeanMinMax}},
       {"percentile", {kMeanPercentile, kPercentile}},
       {"mean_percentile", {kMeanPercentile, kMeanPercentile}},
       {"threesigma", {kThreeSigma, kThreeSigma}},
       {"mse", {kMse, kMse}}});
  const ConfigSection params = range.child("params");
  params.allow({"min_percentile", "max_percentile"});
  RangeOptions options;
  for (const auto& [key, value] : {std::pair("min_percentile", &options.min_percentile),
                                   std::pair("max_percentile", &options.max_percentile)}) {
    *value = params.number(key, *value, {.min = 0, .max = 100});
    if (params.has(key) && for_weights != kMeanPercentile) {
      params.fail(key, "is only for the types \"percentile\" and \"mean_percentile\"");
    }
  }
  if (options.min_percentile >= options.max_percentile) {
    params.fail("min_percentile", "must be below max_percentile");
  }
  if (range.has("type")) {
    settings.weights.range.emplace(options).method = for_weights;
    settings.activations.range.emplace(options).method = for_activations;
  }
}

}  // namespace

Precision GroupSettings::precision_at(const Node& node) const {
  Precision result = precision;
  for (const auto& [selector, entry] : overrides) {
    result = selector.covers(node) ? read_precision(entry, result) : result;
  }
  return result;
}

QuantizationSettings::QuantizationSettings(const AlgorithmSetup& setup) {
  const ConfigSection& section = setup.section;
  section.allow(AlgorithmSetup::keys({"preset", "weights", "activations", "scope_overrides",
                                      "quantize_inputs", "quantize_outputs", "overflow_fix",
                                      "initializer", "bias_correction", "smooth_quant",
                                      "reconstruction", "accuracy_aware"}));
  section.child("scope_overrides").allow({"weights", "activations"});

  const bool symmetric = section.choice("preset", false, {{"performance", true}, {"mixed", false}});
  weights = read_group(setup, "weights", {.per_channel = true});
  activations = read_group(setup, "activations", {.symmetric = symmetric});
  quantize_inputs = section.boolean("quantize_inputs", true);
  quantize_outputs = section.boolean("quantize_outputs", false);
  overflow_fix = section.choice("overflow_fix", OverflowFix::kDisable,
                                {{"enable", OverflowFix::kEnable},
                                 {"first_layer_only", OverflowFix::kFirstLayerOnly},
                                 {"disable", OverflowFix::kDisable}});

  if (section.has_object("reconstruction")) {
    reconstruction.emplace(section.child("reconstruction"));
  } else if (section.boolean("reconstruction", false)) {
    reconstruction.emplace(ConfigSection());
  }
  if (section.has("accuracy_aware")) {
    accuracy_aware.emplace(section, setup.metric != nullptr);
  }
  bias_correction = section.boolean("bias_correction", !reconstruction);
  if (bias_correction && reconstruction) {
    section.fail(
        "bias_correction",
        "cannot be combined with reconstruction, whose rounding restores the means itself");
  }
  if (section.has_object("smooth_quant")) {
    const ConfigSection smoothing = section.child("smooth_quant");
    smoothing.allow({"alpha"});
    smoothing.require("alpha");
    smooth_quant = true;
    smoothing_alpha = smoothing.number("alpha", 0, {.min = 0, .max = 1});
  } else if (section.has("smooth_quant")) {
    smooth_quant = section.boolean("smooth_quant", true);
  }

  const ConfigSection range = AlgorithmSetup::initializer(section, {"range"}).child("range");
  range.allow({"num_init_samples", "type", "params"});
  samples = range.integer("num_init_samples", kDefaultSamples, {.min = 1});
  read_ranges(range, *this);
}

}  // namespace netfold::detail
