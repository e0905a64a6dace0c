// MobileNetV2 and DistilBERT as torch::nn modules, with the layers and sizes of the originals.
#pragma once

#include <torch/torch.h>

namespace benchmarks {

namespace nn = torch::nn;

/// A convolution, batch norm and perhaps ReLU6.
struct UnitImpl : nn::Module {
  UnitImpl(int64_t from, int64_t to, int64_t kernel, int64_t stride, bool activates)
      : conv(register_module("conv", nn::Conv2d(nn::Conv2dOptions(from, to, kernel)
                                                    .stride(stride)
                                                    .padding(kernel / 2)
                                                    .groups(kernel > 1 && from == to ? from : 1)
                                                    .bias(false)))),
        norm(register_module("norm", nn::BatchNorm2d(to))),
        activates(activates) {}

  torch::Tensor forward(const torch::Tensor& x) {
    torch::Tensor y = norm(conv(x));
    return activates ? torch::hardtanh_(y, 0, 6) : y;
  }

  nn::Conv2d conv;
  nn::BatchNorm2d norm;
  bool activates;
};
TORCH_MODULE(Unit);

struct BottleneckImpl : nn::Module {
  BottleneckImpl(int64_t from, int64_t to, int64_t stride, int64_t expansion) : adds(from == to) {
    const int64_t wide = from * expansion;
    if (expansion > 1) {
      units->push_back(Unit(from, wide, 1, 1, true));
    }
    units->push_back(Unit(wide, wide, 3, stride, true));
    units->push_back(Unit(wide, to, 1, 1, false));
  }

  torch::Tensor forward(const torch::Tensor& x) {
    return adds ? x + units->forward(x) : units->forward(x);
  }

  nn::Sequential units = register_module("units", nn::Sequential());
  bool adds;
};
TORCH_MODULE(Bottleneck);

struct MobileNetV2Impl : nn::Module {
  MobileNetV2Impl() {
    // Expansion, width, blocks and stride.
    constexpr auto kStages = std::to_array<std::array<int64_t, 4>>({{1, 16, 1, 1},
                                                                    {6, 24, 2, 2},
                                                                    {6, 32, 3, 2},
                                                                    {6, 64, 4, 2},
                                                                    {6, 96, 3, 1},
                                                                    {6, 160, 3, 2},
                                                                    {6, 320, 1, 1}});
    int64_t from = 32;
    features->push_back(Unit(3, from, 3, 2, true));
    for (const auto& [expansion, to, blocks, stride] : kStages) {
      for (int64_t block = 0; block < blocks; ++block) {
        features->push_back(
            Bottleneck(std::exchange(from, to), to, block == 0 ? stride : 1, expansion));
      }
    }
    features->push_back(Unit(from, 1280, 1, 1, true));
  }

  torch::Tensor forward(const torch::Tensor& x) {
    return classifier(features->forward(x).mean({2, 3}));
  }

  nn::Sequential features = register_module("features", nn::Sequential());
  nn::Linear classifier = register_module("classifier", nn::Linear(1280, 1000));
};
TORCH_MODULE(MobileNetV2);

inline constexpr int64_t kWidth = 768;

struct EncoderLayerImpl : nn::Module {
  torch::Tensor forward(const torch::Tensor& x) {
    const auto heads = [&](nn::Linear& layer) {
      return layer(x).unflatten(2, {12, -1}).transpose(1, 2);
    };
    const torch::Tensor q = heads(query);
    const torch::Tensor k = heads(key);
    const torch::Tensor mixed = torch::scaled_dot_product_attention(q, k, heads(value));
    const torch::Tensor h = first_norm(x + out(mixed.transpose(1, 2).flatten(2)));
    return second_norm(h + down(torch::gelu(up(h))));
  }

  nn::Linear query = register_module("query", nn::Linear(kWidth, kWidth));
  nn::Linear key = register_module("key", nn::Linear(kWidth, kWidth));
  nn::Linear value = register_module("value", nn::Linear(kWidth, kWidth));
  nn::Linear out = register_module("out", nn::Linear(kWidth, kWidth));
  nn::Linear up = register_module("up", nn::Linear(kWidth, 4 * kWidth));
  nn::Linear down = register_module("down", nn::Linear(4 * kWidth, kWidth));
  nn::LayerNorm first_norm =
      register_module("first_norm", nn::LayerNorm(nn::LayerNormOptions({kWidth})));
  nn::LayerNorm second_norm =
      register_module("second_norm", nn::LayerNorm(nn::LayerNormOptions({kWidth})));
};
TORCH_MODULE(EncoderLayer);

struct DistilBertImpl : nn::Module {
  DistilBertImpl() {
    layers->push_back(nn::LayerNorm(nn::LayerNormOptions({kWidth})));
    for (int layer = 0; layer < 6; ++layer) {
      layers->push_back(EncoderLayer());
    }
  }

  torch::Tensor forward(const torch::Tensor& tokens) {
    return layers->forward(words(tokens) + positions(torch::arange(tokens.size(1))));
  }

  nn::Embedding words = register_module("words", nn::Embedding(30522, kWidth));
  nn::Embedding positions = register_module("positions", nn::Embedding(512, kWidth));
  nn::Sequential layers = register_module("layers", nn::Sequential());
};
TORCH_MODULE(DistilBert);

}  // namespace benchmarks
