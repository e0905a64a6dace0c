#pragma once

#include <filesystem>

#include "support/dataset.h"

namespace examples {

struct FashionMnist {
  Dataset train;
  Dataset test;
};

/// Where the checkout keeps the subset that examples/data/README.md describes.
std::filesystem::path fashion_mnist_path();

/// Images are 1x28x28, with a mean near 0 and a deviation near 1.
FashionMnist load_fashion_mnist(const std::filesystem::path& archive = fashion_mnist_path());

}  // namespace examples
