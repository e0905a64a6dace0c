#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace netfold {

/// What an operator does, whatever its spelling. A subtype also counts as its parent: see is_a.
enum class Metatype : uint8_t {
  kUnknown,
  kInput,
  kOutput,
  kConvolution,
  kDepthwiseConvolution,   ///< A kConvolution with one input channel in each group.
  kGroupedConvolution,     ///< A kConvolution with several groups of several channels.
  kTransposedConvolution,  ///< A kConvolution.
  kProduct,                ///< Matrix products and einsum.
  kLinear,                 ///< A kProduct with a weight.
  kMatmul,                 ///< A kProduct of activations.
  kAttention,
  kRecurrent,
  kEmbedding,
  kNormalization,
  kBatchNorm,  ///< A kNormalization.
  kActivation,
  kSoftmax,
  kPointwise,
  kAdd,       ///< A kPointwise: addition and subtraction.
  kMultiply,  ///< A kPointwise: multiplication and division.
  kPool,
  kMaxPool,      ///< A kPool.
  kAveragePool,  ///< A kPool.
  kReduction,
  kResize,
  kLoss,
  kConcatenate,
  kView,     ///< Shows its first input's values in another shape or layout, or a part of them.
  kCast,     ///< Copies its first input to another dtype, device or memory format.
  kDropout,  ///< The identity in eval mode.
  kMove,     ///< Copies values about without arithmetic: gather, scatter, pad, roll, sort.
  kFactory,  ///< Makes a tensor without reading another's values.
  kQuery,    ///< Gives no tensor: item, equal.
};

/// True if `type` is `wanted` or one of its subtypes.
bool is_a(Metatype type, Metatype wanted);

/// Views, casts and dropout: node matching and patterns look through them.
constexpr bool is_transparent(Metatype type) {
  return type == Metatype::kView || type == Metatype::kCast || type == Metatype::kDropout;
}

/// The name in snake case, such as "batch_norm".
std::string_view to_string(Metatype type);

/// The inverse of to_string.
std::optional<Metatype> find_metatype(std::string_view name);
/// The same, but throws an Error that lists the nearest names.
Metatype parse_metatype(std::string_view name);

}  // namespace netfold
