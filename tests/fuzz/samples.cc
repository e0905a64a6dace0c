#include "fuzz/samples.h"

#include <netfold/runtime/detail/recorder.h>
#include <unistd.h>

#include <fstream>

namespace netfold::fuzz {

namespace nn = torch::nn;
using torch::Tensor;

Sample::Sample() {
  torch::manual_seed(0);
  stem = register_module("stem", nn::Conv2d(nn::Conv2dOptions(2, 4, 1).bias(false)));
  conv = register_module("conv", nn::Conv2d(nn::Conv2dOptions(4, 4, 3).padding(1)));
  norm = register_module("norm", nn::BatchNorm2d(4));
  cell = register_module("cell", nn::Linear(8, 8));
  head = register_module("head", nn::Linear(8, 2));
}

Tensor Sample::forward(const Tensor& x) {
  Tensor y = stem(x).relu();
  y = torch::max_pool2d((norm(conv(y)) + y).relu(), 2).reshape({-1, 8});
  for (int step = 0; step < 2; ++step) {
    y = cell(y).tanh();
  }
  return head(y);
}

Tensor sample_input() { return torch::arange(32.0).sin().view({2, 2, 2, 4}); }

ModuleNetwork<Sample> sample_network() {
  const auto model = std::make_shared<Sample>();
  model->eval();
  return wrap(model, sample_input());
}

std::vector<std::string> sample_configs() {
  const std::string adaptation = R"("batchnorm_adaptation": {"num_bn_adaptation_samples": 2})";
  const std::vector<std::string> sections = {
      R"({"algorithm": "quantization", "smooth_quant": {"alpha": 0.5}, "bias_correction": true})",
      R"({"algorithm": "filter_pruning", "pruning_init": 0.3, "params": {"pruning_target": 0.5,
          "schedule": "exponential", "num_init_steps": 0, "pruning_steps": 2, "all_weights": true,
          "filter_importance": "geometric_median", "prune_first_conv": true}})",
      R"({"algorithm": "rb_sparsity", "params": {"schedule": "adaptive", "patience": 1}},
         {"algorithm": "knowledge_distillation", "type": "softmax", "scale": 1, "temperature": 2})",
      R"({"algorithm": "magnitude_sparsity", "sparsity_init": 0.1, "initializer": {)" + adaptation +
          R"(}, "params": {"schedule": "polynomial", "power": 2, "concave": false,
          "sparsity_target": 0.5, "sparsity_target_epoch": 1, "sparsity_freeze_epoch": 2,
          "update_per_optimizer_step": true, "steps_per_epoch": 2}})",
      R"({"algorithm": "quantization", "preset": "performance", "overflow_fix": "enable",
          "quantize_inputs": false, "quantize_outputs": true, "ignored_scopes": ["head"],
          "weights": {"bits": 4, "mode": "asymmetric", "per_channel": false},
          "activations": {"mode": "symmetric", "signed": true, "target_scopes": "*"},
          "scope_overrides": {"weights": {"conv": {"bits": 2}}},
          "initializer": {"range": {"type": "percentile", "num_init_samples": 2,
                                    "params": {"min_percentile": 1, "max_percentile": 99}}}})",
      R"({"algorithm": "magnitude_sparsity", "params": {"pattern": "2:4"}},
         {"algorithm": "quantization", "initializer": {"range": {"type": "mse"}}})",
      R"({"algorithm": "magnitude_sparsity", "params": {"schedule": "multistep",
          "multistep_steps": [1], "multistep_sparsity_levels": [0.2, 0.6],
          "sparsity_level_setting_mode": "local", "weight_importance": "abs"}})",
      R"({"algorithm": "filter_pruning", "params": {"pruning_flops_target": 0.1,
          "schedule": "baseline", "filter_importance": "L1", "prune_first_conv": true}},
         {"algorithm": "const_sparsity"})",
      R"({"algorithm": "quantization", "reconstruction": {"iterations": 1, "batch_size": 2,
          "num_samples": 2, "drop_probability": 0.5, "seed": 1, "cache": {"memory_mb": 1}}})",
      R"({"algorithm": "quantization", "accuracy_aware": {"max_bytes": 1000, "bits": [4, 8],
          "allow_float": true, "num_samples": 2}})"};
  std::vector<std::string> configs;
  for (const std::string& section : sections) {
    configs.push_back(R"({"compression": [)" + section + "]}");
  }
  return configs;
}

void exercise(const ModuleNetwork<Sample>& net, const Controller& controller) {
  for (const bool training : {false, true}) {
    net->train(training);
    const Tensor error = net(sample_input()).sum();
    const Tensor loss = error + controller.loss();
    if (training && loss.requires_grad()) {
      loss.backward();
    }
    controller.scheduler.epoch_step();
    controller.scheduler.step();
  }
  std::ignore = c10::str(controller.statistics(), net.cost());
  net.compressed_graph();
}

const std::filesystem::path& scratch_file() {
  static const struct Scratch {
    ~Scratch() { std::filesystem::remove(path); }
    std::filesystem::path path =
        std::filesystem::temp_directory_path() / ("netfold-fuzz-" + std::to_string(getpid()));
  } scratch;
  return scratch.path;
}

const std::filesystem::path& scratch_file_with(std::string_view bytes) {
  std::ofstream(scratch_file(), std::ios::binary) << bytes;
  return scratch_file();
}

std::string scratch_bytes() {
  std::ifstream file(scratch_file(), std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

Tensor as_described(const Tensor& tensor, const nlohmann::json& description) {
  if (!description.contains("shape") || !description.contains("dtype")) {
    return tensor;
  }
  std::vector<int64_t> shape;
  int64_t elements = 1;
  for (const nlohmann::json& size : description["shape"]) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() > 1000 ||
        (elements *= std::max<int64_t>(size.get<int64_t>(), 1)) > 100'000) {
      return tensor;
    }
    shape.push_back(size.get<int64_t>());
  }
  at::ScalarType dtype = tensor.scalar_type();
  for (const at::ScalarType each :
       {at::kFloat, at::kDouble, at::kHalf, at::kLong, at::kInt, at::kByte, at::kChar, at::kBool}) {
    dtype = description["dtype"] == detail::dtype_name(each) ? each : dtype;
  }
  return tensor.sizes() == shape ? tensor.to(dtype) : torch::ones(shape, dtype);
}

}  // namespace netfold::fuzz
