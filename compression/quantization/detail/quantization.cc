#include <netfold/compression/quantization/detail/quantization.h>
#include <netfold/runtime/suspend_tracing.h>

namespace netfold::detail {

Quantization::Quantization(ConfigSection config, const Installation& installation,
                           AlgorithmStatistics search)
    : config_(std::move(config)),
      corrected_biases_(installation.corrected_biases),
      in_float_(installation.in_float),
      search_(std::move(search)) {
  for (const Installation::Part& part : installation.parts) {
    installed_.push_back({part.name, part.fitted.quantizer, part.is_weight,
                          decibels(part.fitted.signal, part.fitted.noise)});
  }
}

AlgorithmStatistics Quantization::statistics() const {
  const SuspendTracing suspended;
  AlgorithmStatistics statistics{kName,
                                 {{"weight_quantizers", 0},
                                  {"activation_quantizers", 0},
                                  {"smoothed_activations", 0},
                                  {"corrected_biases", corrected_biases_}},
                                 {{"weights", {}}, {"activations", {}}, {"float", in_float_}}};
  statistics.values.insert(search_.values.begin(), search_.values.end());
  statistics.tables.insert(search_.tables.begin(), search_.tables.end());
  for (const Installed& each : installed_) {
    const Quantizer& quantizer = *each.quantizer;
    const bool smoothed = quantizer.smoothing().defined();
    const double widest = smoothed ? quantizer.smoothing().max().item<double>() : 1;
    const auto end = [&](int32_t level) {
      return quantizer.zero_point().neg().add(level).mul(quantizer.scale()).mul(widest);
    };
    ++statistics.values[each.is_weight ? "weight_quantizers" : "activation_quantizers"];
    statistics.values["smoothed_activations"] += smoothed && !each.is_weight ? 1 : 0;
    statistics.tables[each.is_weight ? "weights" : "activations"].push_back(
        {each.name,
         {{"bits", quantizer.bits()},
          {"min", end(quantizer.grid().low).min().item<double>()},
          {"max", end(quantizer.grid().high).max().item<double>()},
          {"snr_db", each.snr_db}},
         smoothed ? "smoothed" : ""});
  }
  return statistics;
}

Saved Quantization::saved() const {
  std::vector<Fields> quantizers;
  for (const auto& [name, quantizer, is_weight, snr_db] : installed_) {
    quantizers.push_back(
        {{"name", name}, {"hook", quantizer}, {"is_weight", is_weight}, {"snr_db", snr_db}});
  }
  std::vector<Fields> values;
  for (const auto& [name, value] : search_.values) {
    values.push_back({{"name", name}, {"value", value}});
  }
  std::vector<Fields> tables;
  for (const auto& [name, rows] : search_.tables) {
    tables.push_back({{"name", name}, {"rows", rows}});
  }
  return {kName,
          {{"config", config_},
           {"quantizers", quantizers},
           {"corrected_biases", corrected_biases_},
           {"float", in_float_},
           {"search", Fields{{"values", values}, {"tables", tables}}}}};
}

std::shared_ptr<Algorithm> Quantization::restore(const Restored& saved, const Network& /*net*/) {
  auto algorithm = std::make_shared<Quantization>();
  for (const Restored& each : saved.children("quantizers")) {
    algorithm->installed_.push_back({each.string("name"), each.hook<Quantizer>("hook"),
                                     each.boolean("is_weight"), each.number("snr_db")});
  }
  algorithm->config_ = saved.config("config");
  algorithm->corrected_biases_ = saved.integer("corrected_biases", {.min = 0});
  algorithm->in_float_ = saved.rows("float");
  if (saved.has("search")) {
    for (const Restored& each : saved.child("search").children("values")) {
      algorithm->search_.values[each.string("name")] = each.number("value");
    }
    for (const Restored& each : saved.child("search").children("tables")) {
      algorithm->search_.tables[each.string("name")] = each.rows("rows");
    }
  }
  return algorithm;
}

}  // namespace netfold::detail
