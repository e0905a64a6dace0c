#pragma once

#include <torch/torch.h>

#include "models/resnet.h"

namespace examples {

/// A residual network for 1x28x28 images in ten classes, small enough to train in seconds.
struct SmallResNetImpl : torch::nn::Module {
  SmallResNetImpl() {
    stem = register_module(
        "stem",
        torch::nn::Conv2d(torch::nn::Conv2dOptions(1, 16, 5).stride(2).padding(2).bias(false)));
    bn = register_module("bn", torch::nn::BatchNorm2d(16));
    block1 = register_module("block1", BasicBlock(16, 16, 1));
    block2 = register_module("block2", BasicBlock(16, 32, 2));
    fc = register_module("fc", torch::nn::Linear(32 * 7 * 7, 10));
  }

  torch::Tensor forward(torch::Tensor x) {
    x = bn(stem(x)).relu_();
    x = block2(block1(x));
    return fc(x.flatten(1));
  }

  torch::nn::Conv2d stem{nullptr};
  torch::nn::BatchNorm2d bn{nullptr};
  BasicBlock block1{nullptr}, block2{nullptr};
  torch::nn::Linear fc{nullptr};
};
TORCH_MODULE(SmallResNet);

}  // namespace examples
