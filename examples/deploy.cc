// Quantizes a model, freezes it into a file, and runs that file in integers.
#include <netfold/netfold.h>
#include <unistd.h>

#include <iostream>

#include "models/small_resnet.h"

int main() {
  const torch::Tensor images = torch::rand({16, 1, 28, 28});
  auto net = netfold::wrap(examples::SmallResNet(), {images});
  netfold::compress(net,
                    netfold::Config::parse(R"({"compression": {"algorithm": "quantization"}})"),
                    std::vector{images});
  const auto path =
      std::filesystem::temp_directory_path() / ("netfold_example_" + std::to_string(getpid()));

  netfold::freeze(net, {images}).save(path);
  const netfold::Program program = netfold::load_program(path);
  const torch::Tensor logits = program(images);

  std::cout << std::filesystem::file_size(path) << " bytes give logits of " << logits.sizes()
            << ".\n";
  std::filesystem::remove(path);
  const netfold::Comparison comparison = netfold::compare(net, {images}, program);
  for (const auto& [name, snr_db] : comparison.layers) {
    std::cout << name << ": " << snr_db << " dB\n";
  }
  return comparison.first_divergence ? 1 : 0;
}
