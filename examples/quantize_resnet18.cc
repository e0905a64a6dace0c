// Quantizes a pretrained ResNet-18 to INT8, and compares it with the float model.
#include <netfold/netfold.h>

#include <iomanip>
#include <iostream>

#include "models/resnet.h"
#include "support/image_folder.h"
#include "support/weights.h"

namespace {

constexpr int64_t kBatch = 16;

template <typename Model>
torch::Tensor logits_of(Model& model, const torch::Tensor& images) {
  const torch::NoGradGuard no_grad;
  std::vector<torch::Tensor> parts;
  for (const torch::Tensor& batch : images.split(kBatch)) {
    parts.push_back(model(batch));
  }
  return torch::cat(parts);
}

double percent_equal(const torch::Tensor& a, const torch::Tensor& b) {
  return 100 * a.eq(b).to(torch::kDouble).mean().item<double>();
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3 && argc != 4) {
    std::cerr << "Usage: quantize_resnet18 WEIGHTS IMAGES [CONFIG]\n"
                 "  WEIGHTS  model.safetensors of timm/resnet18.a1_in1k\n"
                 "  IMAGES   a folder with calibration/, evaluation/ and labels.csv\n";
    return 2;
  }
  const auto config =
      argc == 4 ? netfold::Config::load(argv[3])
                : netfold::Config::parse(R"({"compression": {"algorithm": "quantization"}})");
  examples::ResNet18 model;
  examples::load_weights(*model, argv[1]);
  model->eval();
  const examples::Dataset calibration = examples::load_image_folder(argv[2], "calibration");
  const examples::Dataset evaluation = examples::load_image_folder(argv[2], "evaluation");

  auto net = netfold::wrap(model, {calibration.images.narrow(0, 0, 1)});
  netfold::compress(net, config, calibration.images.split(kBatch));

  const torch::Tensor exact = logits_of(model, evaluation.images);
  const torch::Tensor rounded = logits_of(net, evaluation.images);
  const auto noise = (exact.square().sum() / (exact - rounded).square().sum()).item<double>();
  std::cout << std::fixed << std::setprecision(2) << evaluation.size() << " images\n"
            << "float top-1      " << percent_equal(exact.argmax(1), evaluation.labels) << "%\n"
            << "INT8 top-1       " << percent_equal(rounded.argmax(1), evaluation.labels) << "%\n"
            << "agreement        " << percent_equal(rounded.argmax(1), exact.argmax(1)) << "%\n"
            << "signal to noise  " << 10 * std::log10(noise) << " dB\n";
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
