#include <ATen/MemoryOverlap.h>
#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>
#include <netfold/compression/checkpoint/detail/saved_model.h>
#include <netfold/compression/config/detail/json.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/released_weights.h>
#include <netfold/runtime/models/resized_model.h>

#include <set>

namespace netfold::detail {
namespace {

using Keys = std::set<std::string>;

template <typename... Parts>
[[noreturn]] void refuse_model(const Parts&... parts) {
  throw Error("load", c10::str("it was saved from another model: ", parts..., "."));
}

Keys transient_keys(const Model& model) {
  const std::vector<std::string> keys = model.transient_weights();
  return {keys.begin(), keys.end()};
}

bool is_state(const WeightInfo& weight, const Keys& transient) {
  return std::ranges::any_of(weight.keys,
                             [&](const auto& key) { return !transient.contains(key); });
}

bool fits_in(const at::Tensor& smaller, const at::Tensor& larger) {
  return std::ranges::equal(smaller.sizes(), larger.sizes(), std::less_equal());
}

at::Tensor values_of(const Restored& weight, const TensorFile& file) {
  const std::vector<std::string> keys = weight.strings("keys");
  if (!keys.empty() && weight.has("released_shape")) {
    const std::vector<int64_t> shape = weight.integers("released_shape", {.min = 1, .max = 1e9});
    if (shape.size() != 2) {
      weight.fail("released_shape", "is not that of a matrix");
    }
    return placeholder(shape, at::kFloat);
  }
  if (keys.empty() || !file.tensors.contains(keys.front())) {
    weight.fail("keys", "names no tensor of the file");
  }
  return file.tensors.at(keys.front());
}

}  // namespace

Fields saved_model(const Model& model, const ModuleTree& tree, bool shrunk, TensorFile& file) {
  std::vector<std::string> modules;
  for (const ModuleInfo& module : tree.modules()) {
    modules.push_back(module.scope.str());
  }
  const Keys transient = transient_keys(model);
  std::vector<Fields> weights;
  for (const WeightInfo& weight : tree.weights()) {
    // The model's code would make a transient buffer in its old size.
    const bool stored = is_state(weight, transient) || (shrunk && weight.tensor.defined());
    if (stored && weight.tensor.is_meta()) {
      throw Error("save", in_quotes(weight.name) + " is on the meta device, so it has no values.");
    }
    const bool released = stored && is_released(weight.tensor);
    if (stored && !released) {
      file.tensors[weight.keys.front()] = weight.tensor.detach();
    }
    weights.push_back({{"name", weight.name},
                       {"keys", weight.keys},
                       {"stored", stored},
                       {"transient", !is_state(weight, transient)}});
    if (released) {
      weights.back().add({"released_shape", weight.tensor.sizes().vec()});
    }
  }
  return {{"guesses_scopes", model.guesses_scopes()},
          {"shrunk", shrunk},
          {"modules", std::move(modules)},
          {"weights", std::move(weights)}};
}

at::Device device_of(const Model& model) {
  const ModuleTree tree = model.describe({});
  return tree.weights().empty() ? at::kCPU : tree.weights().front().tensor.device();
}

SavedWeights::SavedWeights(const Restored& saved, const TensorFile& file,
                           std::shared_ptr<Model> model)
    : model_(std::move(model)) {
  const ModuleTree tree = model_->describe({});
  if (saved.boolean("guesses_scopes") != model_->guesses_scopes()) {
    refuse_model(
        "a torch::nn model or an exported program runs other operators than a Python or "
        "TorchScript model");
  }
  for (const std::string& scope : saved.strings("modules")) {
    if (tree.find_module(scope) == kNoModule) {
      refuse_model("this ", tree.modules()[0].scope.str(), " has no module ", in_quotes(scope));
    }
  }
  const std::vector<Restored> weights = saved.children("weights");
  std::vector<bool> paired(tree.weights().size());
  for (const Restored& weight : weights) {
    const std::vector<std::string> keys = weight.strings("keys");
    if (!weight.boolean("stored")) {
      continue;
    }
    const at::Tensor values = values_of(weight, file);
    const WeightId id = tree.find_weight(keys.front());
    if (weight.boolean("transient") &&
        (id == kNoWeight || !fits_in(values, tree.weights()[id].tensor))) {
      continue;
    }
    if (id == kNoWeight) {
      refuse_model("this one has no parameter or buffer ", in_quotes(keys.front()));
    }
    const std::vector<std::string>& own = tree.weights()[id].keys;
    if (Keys(keys.begin(), keys.end()) != Keys(own.begin(), own.end())) {
      refuse_model("it has one tensor for [", absl::StrJoin(keys, ", "), "], and this one for [",
                   absl::StrJoin(own, ", "), "]");
    }
    pair(tree.weights()[id], values, saved.boolean("shrunk"));
    paired[id] = true;
  }
  const Keys transient = transient_keys(*model_);
  for (size_t id = 0; id < paired.size(); ++id) {
    if (!paired[id] && is_state(tree.weights()[id], transient)) {
      refuse_model("it lacks ", in_quotes(tree.weights()[id].name));
    }
  }
  number(weights);
  if (std::ranges::any_of(
          copies_, [](const auto& copy) { return copy.first.sizes() != copy.second.sizes(); })) {
    resize(tree);
  }
}

void SavedWeights::resize(const ModuleTree& tree) {
  Weights weights;
  const auto add = [&](const WeightInfo& weight, const at::Tensor& values) {
    const at::Tensor& own = weight.tensor;
    weights[weight.name] =
        values.to(own.device(), own.scalar_type(), false, true, own.suggest_memory_format())
            .requires_grad_(own.requires_grad());
    if (is_released(values)) {
      release(weights[weight.name]);
    }
  };
  for (const auto& [own, values] : std::exchange(copies_, {})) {
    add(tree.weights()[tree.weight_of(own)], values);
  }
  for (const WeightInfo& weight : tree.weights()) {
    if (!weights.contains(weight.name)) {
      add(weight, weight.tensor.detach());
    }
  }
  model_ = resized_model(model_, weights);
}

void SavedWeights::pair(const WeightInfo& weight, const at::Tensor& values, bool shrunk) {
  const at::Tensor& own = weight.tensor;
  const std::string name = in_quotes(weight.name);
  if (own.is_meta() || own.layout() != at::kStrided) {
    throw Error("load", "the model's " + name + " must be dense, and not on the meta device.");
  }
  if (shrunk ? !fits_in(values, own) : own.sizes() != values.sizes()) {
    refuse_model(name, " has the shape ", values.sizes(), " there and ", own.sizes(), " here");
  }
  if (own.dtype() != values.dtype() && !(own.is_floating_point() && values.is_floating_point())) {
    refuse_model(name, " has the type ", values.dtype(), " there and ", own.dtype(), " here");
  }
  if (own.sizes() != values.sizes() || is_released(values) ||
      at::has_internal_overlap(own) != at::MemOverlap::Yes) {
    copies_.emplace_back(own, values);
  } else if (is_released(own)) {
    throw Error("load", "the model's " + name + " has been released. Load into a new model.");
  } else if (!own.equal(values.to(own.options()))) {
    throw Error("load", "the model's " + name + " is an expanded view, which cannot be written.");
  }
}

void SavedWeights::number(const std::vector<Restored>& weights) {
  numbered_.add_module(kNoModule, "Model", "", nullptr);
  for (const Restored& weight : weights) {
    const std::string name = weight.string("name");
    if (numbered_.find_weight(name) != kNoWeight) {
      weight.fail("name", "appears twice");
    }
    numbered_.add_weight(0, name, at::empty({0}), false);
  }
  for (size_t id = 0; id < weights.size(); ++id) {
    for (const std::string& key : weights[id].strings("keys")) {
      numbered_.add_weight(0, key, numbered_.weights()[id].tensor, false);
    }
  }
}

void SavedWeights::write() const {
  for (const auto& [own, values] : copies_) {
    const c10::InferenceMode mode(own.is_inference());
    const at::NoGradGuard no_grad;
    if (is_released(values)) {
      release(own);
    } else {
      own.copy_(values);
    }
  }
}

}  // namespace netfold::detail
