#include <netfold/graph/error.h>
#include <netfold/graph/metatype.h>

#include <algorithm>
#include <array>
#include <string>

namespace netfold {
namespace {

constexpr auto kNames = std::to_array<std::string_view>({"unknown",
                                                         "input",
                                                         "output",
                                                         "convolution",
                                                         "depthwise_convolution",
                                                         "grouped_convolution",
                                                         "transposed_convolution",
                                                         "product",
                                                         "linear",
                                                         "matmul",
                                                         "attention",
                                                         "recurrent",
                                                         "embedding",
                                                         "normalization",
                                                         "batch_norm",
                                                         "activation",
                                                         "softmax",
                                                         "pointwise",
                                                         "add",
                                                         "multiply",
                                                         "pool",
                                                         "max_pool",
                                                         "average_pool",
                                                         "reduction",
                                                         "resize",
                                                         "loss",
                                                         "concatenate",
                                                         "view",
                                                         "cast",
                                                         "dropout",
                                                         "move",
                                                         "factory",
                                                         "query"});
static_assert(kNames.size() == static_cast<size_t>(Metatype::kQuery) + 1);

Metatype parent(Metatype type) {
  switch (type) {
    case Metatype::kDepthwiseConvolution:
    case Metatype::kGroupedConvolution:
    case Metatype::kTransposedConvolution:
      return Metatype::kConvolution;
    case Metatype::kLinear:
    case Metatype::kMatmul:
      return Metatype::kProduct;
    case Metatype::kBatchNorm:
      return Metatype::kNormalization;
    case Metatype::kAdd:
    case Metatype::kMultiply:
      return Metatype::kPointwise;
    case Metatype::kMaxPool:
    case Metatype::kAveragePool:
      return Metatype::kPool;
    default:
      return type;
  }
}

}  // namespace

bool is_a(Metatype type, Metatype wanted) { return type == wanted || parent(type) == wanted; }

std::string_view to_string(Metatype type) { return kNames.at(static_cast<size_t>(type)); }

std::optional<Metatype> find_metatype(std::string_view name) {
  return std::ranges::contains(kNames, name) ? std::optional(parse_metatype(name)) : std::nullopt;
}

Metatype parse_metatype(std::string_view name) {
  return static_cast<Metatype>(index_of_name(kNames, name, "parse_metatype", "a metatype"));
}

}  // namespace netfold
