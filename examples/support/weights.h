#pragma once

#include <torch/nn/module.h>

#include <filesystem>

namespace examples {

/// Fills every parameter and buffer of `model` from the tensor of the same name in a safetensors
/// file. If one is missing or has another shape, throws and leaves the model as it was.
void load_weights(torch::nn::Module& model, const std::filesystem::path& path);

}  // namespace examples
