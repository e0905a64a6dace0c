#pragma once

#include <netfold/graph/error.h>
#include <netfold/runtime/models/model.h>

namespace netfold::detail {

/// How an algorithm reaches the model's weights later on. It does not keep the model alive, so that
/// Python can collect a model that refers to its own network.
class ModelLink {
 public:
  ModelLink(const std::shared_ptr<Model>& model) : model_(model) {}

  /// The model as it is now. Throws an Error once its network is gone.
  ModuleTree describe() const {
    if (const auto model = model_.lock()) {
      return model->describe({});
    }
    throw Error("scheduler", "the network that this controller steers no longer exists.");
  }

 private:
  std::weak_ptr<Model> model_;
};

}  // namespace netfold::detail
