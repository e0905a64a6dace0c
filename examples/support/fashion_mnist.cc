#include "support/fashion_mnist.h"

#include <ATen/ops/from_blob.h>
#include <caffe2/serialize/inline_container.h>
#include <netfold/graph/error.h>

#include <string>

namespace examples {
namespace {

using caffe2::serialize::PyTorchStreamReader;

constexpr int64_t kSide = 28;
/// Of the whole training set, for pixels from 0 to 1.
constexpr double kMean = 0.2860;
constexpr double kDeviation = 0.3530;

at::Tensor read_bytes(PyTorchStreamReader& archive, const std::string& name, at::ScalarType type) {
  const auto [data, size] = archive.getRecord(name);
  return at::from_blob(data.get(), {static_cast<int64_t>(size)}, at::kByte).to(type);
}

Dataset read_split(PyTorchStreamReader& archive, const std::string& split) {
  const at::Tensor labels = read_bytes(archive, split + "_labels", at::kLong);
  const at::Tensor pixels = read_bytes(archive, split + "_images", at::kFloat);
  return {pixels.view({labels.size(0), 1, kSide, kSide}).div_(255).sub_(kMean).div_(kDeviation),
          labels};
}

}  // namespace

std::filesystem::path fashion_mnist_path() {
  return std::filesystem::path(NETFOLD_EXAMPLE_DATA) / "fashion_mnist.zip";
}

FashionMnist load_fashion_mnist(const std::filesystem::path& archive) {
  try {
    PyTorchStreamReader reader(archive.string());
    return {read_split(reader, "train"), read_split(reader, "test")};
  } catch (const c10::Error& error) {
    throw netfold::Error("load_fashion_mnist",
                         "Cannot read " + archive.string() + ": " + error.what_without_backtrace());
  }
}

}  // namespace examples
