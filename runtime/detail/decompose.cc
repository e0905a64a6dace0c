#include <ATen/core/Tensor.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/layer_norm.h>
#include <ATen/ops/linear.h>
#include <ATen/ops/scaled_dot_product_attention.h>
#include <netfold/runtime/detail/decompose.h>

#include <cmath>

namespace netfold::detail {
namespace {

using Arguments = c10::ArrayRef<c10::IValue>;

/// Batch-first attention with packed projections.
struct Attention {
  /// `sizes_and_weights` are the width, the head count, and the weight and bias of both
  /// projections.
  Attention(Arguments sizes_and_weights, const c10::IValue& mask, const c10::IValue& mask_type)
      : heads(sizes_and_weights[1].toInt()), weights(sizes_and_weights.slice(2, 4)) {
    constexpr int64_t kPaddingMask = 1;
    if (mask.isTensor() && mask.toTensor().defined()) {
      hidden = mask.toTensor().to(at::kBool);
      if (hidden.dim() == 2 && mask_type.toOptional<int64_t>() == kPaddingMask) {
        hidden = hidden.unsqueeze(1).unsqueeze(1);
      }
    }
  }

  std::vector<at::Tensor> project(const std::vector<at::Tensor>& inputs) const {
    const at::Tensor& weight = weights[0].toTensor();
    const at::Tensor& bias = weights[1].toTensor();
    std::vector<at::Tensor> parts;
    if (inputs[0].is_same(inputs[1]) && inputs[0].is_same(inputs[2])) {
      parts = at::linear(inputs[0], weight, bias).chunk(3, -1);
    } else {
      const std::vector<at::Tensor> weight_parts = weight.chunk(3);
      const std::vector<at::Tensor> bias_parts = bias.chunk(3);
      for (size_t i = 0; i < 3; ++i) {
        parts.push_back(at::linear(inputs[i], weight_parts[i], bias_parts[i]));
      }
    }
    for (at::Tensor& part : parts) {
      part = part.unflatten(-1, {heads, -1}).transpose(1, 2);
    }
    return parts;
  }

  /// The output and, if wanted, each head's attention weights.
  std::pair<at::Tensor, at::Tensor> operator()(const std::vector<at::Tensor>& inputs,
                                               bool need_weights) const {
    const std::vector<at::Tensor> qkv = project(inputs);
    at::Tensor mixed;
    at::Tensor scores;
    if (need_weights) {
      const double scale = 1 / std::sqrt(static_cast<double>(qkv[0].size(-1)));
      scores = qkv[0].mul(scale).matmul(qkv[1].transpose(-2, -1));
      scores = (hidden.defined() ? scores.masked_fill(hidden, -INFINITY) : scores).softmax(-1);
      mixed = scores.matmul(qkv[2]);
    } else {
      const auto visible = hidden.defined() ? std::optional(hidden.logical_not()) : std::nullopt;
      mixed = at::scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], visible);
    }
    return {
        at::linear(mixed.transpose(1, 2).flatten(2), weights[2].toTensor(), weights[3].toTensor()),
        scores};
  }

  int64_t heads;
  Arguments weights;
  /// True where a key is masked out.
  at::Tensor hidden;
};

bool multi_head_attention(torch::jit::Stack& stack) {
  enum : uint8_t { kSizes = 3, kMask = 9, kNeedWeights, kAverage, kMaskType, kCount };
  const Arguments arguments = torch::jit::last(stack, kCount);
  if (arguments[0].toTensor().is_nested()) {
    return false;
  }
  const Attention attention(arguments.slice(kSizes), arguments[kMask], arguments[kMaskType]);
  auto [output, scores] =
      attention({arguments[0].toTensor(), arguments[1].toTensor(), arguments[2].toTensor()},
                arguments[kNeedWeights].toBool());
  if (scores.defined() && arguments[kAverage].toBool()) {
    scores = scores.mean(1);
  }
  torch::jit::drop(stack, kCount);
  torch::jit::push(stack, std::move(output), std::move(scores));
  return true;
}

bool encoder_layer(torch::jit::Stack& stack) {
  enum : uint8_t {
    kSizes = 1,
    kGelu = 7,
    kNormFirst,
    kEpsilon,
    kNorm1,
    kNorm2 = 12,
    kLinear1 = 14,
    kLinear2 = 16,
    kMask = 18,
    kMaskType,
    kCount
  };
  const Arguments arguments = torch::jit::last(stack, kCount);
  at::Tensor x = arguments[0].toTensor();
  if (x.is_nested()) {
    return false;
  }
  const Attention attention(arguments.slice(kSizes), arguments[kMask], arguments[kMaskType]);
  const auto linear = [&](const at::Tensor& input, size_t at) {
    return at::linear(input, arguments[at].toTensor(), arguments[at + 1].toTensor());
  };
  const auto residual = [&](size_t norm_at, const auto& branch) {
    const auto norm = [&](const at::Tensor& input) {
      return at::layer_norm(input, {input.size(-1)}, arguments[norm_at].toTensor(),
                            arguments[norm_at + 1].toTensor(), arguments[kEpsilon].toDouble());
    };
    x = arguments[kNormFirst].toBool() ? x.add(branch(norm(x))) : norm(x.add(branch(x)));
  };
  residual(kNorm1,
           [&](const at::Tensor& input) { return attention({input, input, input}, false).first; });
  residual(kNorm2, [&](const at::Tensor& input) {
    const at::Tensor wide = linear(input, kLinear1);
    return linear(arguments[kGelu].toBool() ? at::gelu(wide) : wide.relu(), kLinear2);
  });
  torch::jit::drop(stack, kCount);
  torch::jit::push(stack, std::move(x));
  return true;
}

}  // namespace

Decomposition find_decomposition(std::string_view qualified_name) {
  if (qualified_name == "aten::_native_multi_head_attention") {
    return &multi_head_attention;
  }
  return qualified_name == "aten::_transformer_encoder_layer_fwd" ? &encoder_layer : nullptr;
}

}  // namespace netfold::detail
