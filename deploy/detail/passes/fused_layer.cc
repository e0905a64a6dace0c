#include <netfold/deploy/detail/passes/fused_layer.h>

namespace netfold::detail::flat {

std::optional<std::pair<double, double>> bounds_of(const Step& step) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (step.is("relu relu6")) {
    return std::pair(0.0, step.is("relu") ? kInfinity : 6.0);
  }
  const auto bound = [&](const char* name, const char* other_name, double otherwise) {
    const Arg& arg = step[name].none() ? step[other_name] : step[name];
    const bool is_number = arg.is<double>() || (arg.is<Size>() && arg.size().fixed());
    return arg.none() ? otherwise : (is_number ? arg.number() : std::nan(""));
  };
  const std::pair bounds(bound("min", "min_val", -kInfinity), bound("max", "max_val", kInfinity));
  return step.is(kClips) && bounds.first <= bounds.second ? std::optional(bounds) : std::nullopt;
}

Layer::Layer(const Wiring& wiring, const Step& product) : product(&product), name(product.address) {
  const Step* next = wiring.sole_reader(product.result());
  if (next != nullptr &&
      (bounds_of(*next) || next->is("gelu silu hardswish hardsigmoid sigmoid tanh leaky_relu"))) {
    activation = next;
    next = wiring.sole_reader(next->result());
  }
  if (next != nullptr && next->is(kQuantize) && (*next)["axis"].none()) {
    quantize = next;
  }
}

ValueId Layer::result() const {
  return (quantize != nullptr ? quantize : (activation != nullptr ? activation : product))
      ->result();
}

std::vector<Layer> find_layers(const FlatProgram& program, const Wiring& wiring) {
  std::vector<Layer> layers;
  absl::flat_hash_map<std::string, int> passes;
  for (const Step& step : program.steps) {
    if (step.is("convolution linear")) {
      Layer& layer = layers.emplace_back(wiring, step);
      if (const int pass = passes[step.address]++; pass > 0) {
        absl::StrAppend(&layer.name, "#", pass);
      }
    }
  }
  return layers;
}

}  // namespace netfold::detail::flat
