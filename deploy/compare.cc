#include <ATen/ops/where.h>
#include <netfold/compression/capture/detail/recording.h>
#include <netfold/deploy/compare.h>
#include <netfold/deploy/detail/integer/executor.h>
#include <netfold/deploy/detail/passes/fused_layer.h>
#include <netfold/deploy/detail/passes/passes.h>

namespace netfold {
namespace {

using namespace detail::flat;
using Tensors = std::map<std::string, at::Tensor>;

constexpr const char* kFunction = "compare";
constexpr double kInfinity = std::numeric_limits<double>::infinity();

double snr_db(const at::Tensor& wanted, const at::Tensor& got) {
  if (wanted.sizes() != got.sizes()) {
    return -kInfinity;
  }
  const at::Tensor same = wanted.eq(got).logical_or(wanted.isnan().logical_and(got.isnan()));
  const double noise = at::where(same, 0, wanted.sub(got)).square().sum().item<double>();
  const double signal = wanted.nan_to_num(0, 0, 0).square().sum().item<double>();
  return noise == 0 ? kInfinity
                    : (std::isfinite(noise) ? 10 * std::log10(signal / noise) : -kInfinity);
}

Tensors run_program(const Program& program, const Tensors& named_inputs) {
  const FlatProgram& flat = program.executor().program();
  std::vector<at::Tensor> inputs;
  for (const Terminal& input : flat.inputs) {
    if (!named_inputs.contains(input.name)) {
      throw Error(kFunction, "the example lacks the program's input \"" + input.name + "\".");
    }
    inputs.push_back(named_inputs.at(input.name));
  }
  absl::flat_hash_map<ValueId, std::string> names;
  for (const Layer& layer : find_layers(flat, Wiring(flat))) {
    names[layer.result()] = layer.name;
  }
  Tensors tensors;
  const std::vector<at::Tensor> outputs =
      program.executor().run(inputs, [&](ValueId id, const at::Tensor& tensor) {
        if (names.contains(id)) {
          tensors[names[id]] = tensor.clone();
        }
      });
  for (size_t i = 0; i < outputs.size(); ++i) {
    tensors[flat.outputs[i].name] = outputs[i];
  }
  return tensors;
}

}  // namespace

Comparison compare(const Network& net, const Example& example, const Program& program,
                   const CompareOptions& options) {
  const Runner runner = [&](const Tensors& inputs, const auto& /*names*/) {
    return run_program(program, inputs);
  };
  return compare(net, example, runner, options);
}

Comparison compare(const Network& net, const Example& example, const Runner& runner,
                   const CompareOptions& options) {
  const PlainExecution plain;
  Recording recording = record(net, example, kFunction);
  FlatProgram& program = recording.program;
  simplify(program);
  Tensors inputs;
  for (size_t i = 0; i < recording.inputs.size(); ++i) {
    inputs[program.inputs[i].name] = recording.inputs[i] = recording.inputs[i].detach().cpu();
  }
  const std::vector<Layer> layers = find_layers(program, Wiring(program));
  std::vector<std::string> names;
  std::ranges::transform(layers, std::back_inserter(names), &Layer::name);
  std::ranges::transform(program.outputs, std::back_inserter(names), &Terminal::name);
  const Tensors deployed = runner(inputs, names);

  Comparison comparison;
  const auto match = [&](const std::string& name, const at::Tensor& wanted, const Step* quantize) {
    const auto got = deployed.find(name);
    if (got == deployed.end()) {
      return;
    }
    // Integers count from their zero point. One side may have kept a layer's result in floats.
    const auto numbers = [&](const at::Tensor& tensor) {
      const at::Tensor wide = tensor.cpu().to(at::kDouble);
      if (quantize == nullptr || tensor.is_floating_point()) {
        return wide;
      }
      const Rounding rounding = Rounding::of(program, *quantize);
      return wide.sub(rounding.zero()).mul(rounding.step());
    };
    comparison.layers.push_back({name, snr_db(numbers(wanted), numbers(got->second))});
    if (!comparison.first_divergence && comparison.layers.back().snr_db < options.min_snr_db) {
      comparison.first_divergence = name;
    }
  };
  absl::flat_hash_map<ValueId, const Layer*> by_result;
  std::ranges::for_each(layers, [&](const Layer& layer) { by_result[layer.result()] = &layer; });
  interpret(program, recording.inputs, [&](ValueId id, const at::Tensor& tensor) {
    if (const auto layer = by_result.find(id); layer != by_result.end()) {
      match(layer->second->name, tensor, layer->second->quantize);
    }
  });
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    if (!deployed.contains(program.outputs[i].name)) {
      throw Error(kFunction,
                  "the deployed model has no output \"" + program.outputs[i].name + "\".");
    }
    match(program.outputs[i].name, recording.outputs[i], nullptr);
  }
  return comparison;
}

}  // namespace netfold
