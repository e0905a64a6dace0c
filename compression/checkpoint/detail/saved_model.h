#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/checkpoint/safetensors.h>
#include <netfold/runtime/models/model.h>

namespace netfold::detail {

/// Describes the modules and weights, and adds each weight to `file` under its first key.
Fields saved_model(const Model& model, const ModuleTree& tree, bool shrunk, TensorFile& file);

/// That of its first weight.
at::Device device_of(const Model& model);

/// A file's weights, paired with a model's.
class SavedWeights {
 public:
  /// Throws an Error that names the first way in which the model is not the one that was saved.
  SavedWeights(const Restored& saved, const TensorFile& file, std::shared_ptr<Model> model);

  /// The model that was given or, if the file's weights are smaller, one that runs its code on
  /// them.
  const std::shared_ptr<Model>& model() const { return model_; }

  /// An empty tree in which the weights will get the ids that the saved graph knows them by.
  ModuleTree numbering() const { return numbered_.successor(); }
  /// Gives the model the file's values.
  void write() const;

 private:
  void number(const std::vector<Restored>& weights);
  void pair(const WeightInfo& weight, const at::Tensor& values, bool shrunk);
  void resize(const ModuleTree& tree);

  std::shared_ptr<Model> model_;
  ModuleTree numbered_;
  /// Each of the model's tensors, with its values.
  std::vector<std::pair<at::Tensor, at::Tensor>> copies_;
};

}  // namespace netfold::detail
