#include "support/weights.h"

#include <netfold/compression/checkpoint/safetensors.h>
#include <netfold/graph/error.h>

namespace examples {

void load_weights(torch::nn::Module& model, const std::filesystem::path& path) {
  const auto stored = netfold::read_safetensors(path).tensors;
  auto state = model.named_parameters();
  state.update(model.named_buffers());
  for (const auto& item : state) {
    const auto found = stored.find(item.key());
    if (found == stored.end() || found->second.sizes() != item->sizes()) {
      throw netfold::Error("load_weights", c10::str(path.string(), " has no tensor \"", item.key(),
                                                    "\" of shape ", item->sizes(), "."));
    }
  }
  const at::NoGradGuard no_grad;
  for (auto& item : state) {
    item->copy_(stored.at(item.key()));
  }
}

}  // namespace examples
