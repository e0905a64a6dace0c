#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/full.h>
#include <ATen/ops/rand.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/example.h>
#include <netfold/runtime/models/map_tensors.h>

#include <numeric>

namespace netfold {
namespace {

constexpr int64_t kMaxValues = int64_t{1} << 31;

}  // namespace

int64_t Example::samples() const {
  std::optional<int64_t> count;
  const auto first = [&](const at::Tensor& tensor) {
    if (!count && tensor.dim() > 0) {
      count = tensor.size(0);
    }
    return tensor;
  };
  for (const c10::IValue& value : args) {
    detail::map_tensors(value, first);
  }
  for (const auto& [name, value] : kwargs) {
    detail::map_tensors(value, first);
  }
  return count.value_or(1);
}

Example make_example(const std::vector<InputInfo>& infos, at::Device device) {
  const at::Generator generator = at::detail::createCPUGenerator(0);
  Example example;
  double values = 0;
  for (const InputInfo& info : infos) {
    if (std::ranges::any_of(info.shape, [](int64_t size) { return size < 0; })) {
      throw Error("make_example",
                  c10::str("the input shape ", c10::IntArrayRef(info.shape),
                           " has a negative size. Give any real size: others will work too."));
    }
    values += std::accumulate(info.shape.begin(), info.shape.end(), 1.0, std::multiplies<double>());
    if (values > kMaxValues) {
      throw Error("make_example", c10::str("with the shape ", c10::IntArrayRef(info.shape),
                                           ", the inputs hold more than ", kMaxValues, " values."));
    }
    at::Tensor tensor = info.filler == Filler::kRandom
                            ? at::rand(info.shape, generator)
                            : at::full(info.shape, info.filler == Filler::kOnes ? 1 : 0);
    tensor = (at::isFloatingType(info.dtype) ? tensor : tensor.to(at::kFloat).round())
                 .to(device, info.dtype);
    if (info.keyword.empty()) {
      example.args.emplace_back(std::move(tensor));
    } else {
      example.kwargs.emplace(info.keyword, std::move(tensor));
    }
  }
  return example;
}

}  // namespace netfold
