#include <ATen/Parallel.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/stack.h>
#include <netfold/deploy/detail/integer/integer_layer.h>

#include <cfloat>

namespace netfold::detail::flat {
namespace {

using Kind = PostOperation::Kind;

/// Shapes that one layer keeps compiled.
constexpr size_t kKeptKernels = 64;

PostOperation post_operation(const Step& activation) {
  if (const auto bounds = bounds_of(activation)) {
    const auto finite = [](double bound) {
      return static_cast<float>(std::clamp<double>(bound, -FLT_MAX, FLT_MAX));
    };
    return {Kind::kClip, finite(bounds->first), finite(bounds->second)};
  }
  if (activation.is("leaky_relu")) {
    return {Kind::kLeakyRelu, static_cast<float>(activation["negative_slope"].number())};
  }
  if (activation.is("gelu")) {
    return {activation["approximate"].text() == "tanh" ? Kind::kGeluTanh : Kind::kGelu};
  }
  static const std::map<std::string_view, Kind> kinds{{"silu", Kind::kSilu},
                                                      {"hardswish", Kind::kHardSwish},
                                                      {"hardsigmoid", Kind::kHardSigmoid},
                                                      {"sigmoid", Kind::kSigmoid},
                                                      {"tanh", Kind::kTanh}};
  return {kinds.at(activation.name())};
}

}  // namespace

ByteGrid byte_grid(const Rounding& rounding) {
  return {rounding.step(), rounding.zero(), static_cast<int32_t>(rounding.low),
          static_cast<int32_t>(rounding.high)};
}

LayerWeights::LayerWeights(const at::Tensor& integers, const Rounding& rounding, int64_t groups,
                           std::shared_ptr<HugePages> pages) {
  at::Tensor weights = integers;
  if (integers.scalar_type() != at::kChar || rounding.zero_point.any().item<bool>()) {
    weights =
        integers.to(at::kShort).sub_(along(rounding.zero_point, rounding.axis, integers.dim()));
  }
  sums = weights.flatten(1).sum(1, /*keepdim=*/false, at::kInt).to(at::kDouble);
  // oneDNN's depthwise kernels widen their bytes before they multiply.
  const bool depthwise =
      groups > 1 && weights.size(0) == groups && weights.size(1) == 1 && weights.dim() < 5;
  const bool saturates = byte_products_saturate() && !depthwise;
  const auto parts_for = [](int64_t size, int64_t limit) { return (size + limit - 1) / limit; };
  copies = std::max({copies, parts_for(weights.max().item<int64_t>(), saturates ? 64 : 127),
                     parts_for(-weights.min().item<int64_t>(), saturates ? 64 : 128)});
  if (copies > 1) {
    // With two channels to a group, it is no longer depthwise.
    copies = byte_products_saturate() && depthwise ? 4 : copies;
    std::vector<at::Tensor> parts;
    for (int64_t part = 0; part < copies; ++part) {
      parts.push_back(weights.to(at::kShort).add(part).div(copies, "floor").to(at::kChar));
    }
    weights = at::stack(parts, 2).flatten(1, 2);
  }
  // An image's three channels become the four bytes that one instruction multiplies.
  if (groups == 1 && weights.size(1) == 3) {
    std::vector<int64_t> padding(2 * (weights.dim() - 1) - 1);
    padding.push_back(1);
    weights = at::constant_pad_nd(weights, padding);
  }
  channels = weights.size(1) * groups;
  const auto held = std::make_shared<at::Tensor>(weights.to(at::kChar).contiguous());
  packed = std::make_unique<PackedWeights>(
      std::shared_ptr<const int8_t>(held, held->const_data_ptr<int8_t>()), held->sizes().vec(),
      groups, std::move(pages));
}

std::string IntegerLayer::obstacle(const FlatProgram& program, const Wiring& wiring,
                                   const Layer& layer) {
  const Step& product = *layer.product;
  const Step* input = wiring.producer(product.input(), kDequantize);
  const Step* weight = wiring.producer(product["weight"].value(), kDequantize);
  if (weight == nullptr || !program[weight->input()].constant.defined()) {
    return "its weight is not a quantized constant";
  }
  if (input == nullptr || !Rounding::of(program, *input).is_plain()) {
    return "its input is not quantized with one scale";
  }
  if (product["transposed"] == Arg(true)) {
    return "it is a transposed convolution";
  }
  const at::Tensor& integers = program[weight->input()].constant;
  const at::Tensor bias = program.constant(product["bias"]);
  const bool has_rank =
      product.is("linear") ? integers.dim() == 2 : integers.dim() >= 3 && integers.dim() <= 5;
  if (!has_rank || integers.numel() == 0 || Rounding::of(program, *weight).axis.value_or(0) != 0 ||
      (!product["bias"].none() &&
       (!bias.defined() || bias.sizes() != integers.sizes().slice(0, 1))) ||
      (layer.quantize != nullptr && !Rounding::of(program, *layer.quantize).is_plain())) {
    return "its weight, its bias or their scales have an unusual shape";
  }
  const int64_t largest = Rounding::of(program, *weight).zero_point.any().item<bool>() ||
                                  integers.scalar_type() == at::kByte
                              ? 255
                              : 128;
  if (integers.numel() / integers.size(0) > std::numeric_limits<int32_t>::max() / (255 * largest)) {
    return "its sums could overflow 32 bits";
  }
  return has_integer_kernels() ? "" : "netfold was built without oneDNN";
}

IntegerLayer::IntegerLayer(const FlatProgram& program, const Wiring& wiring, const Layer& layer,
                           SharedWeights& shared)
    : is_linear_(layer.product->is("linear")) {
  const Step& product = *layer.product;
  const Step& weight = *wiring.producer(product["weight"].value(), kDequantize);
  const Rounding input = Rounding::of(program, *wiring.producer(product.input(), kDequantize));
  const Rounding rounding = Rounding::of(program, weight);
  at::Tensor integers = program[weight.input()].constant;
  // A linear layer is a convolution of one pixel along its rows.
  integers = is_linear_ ? integers.unsqueeze(2) : integers;
  const int64_t groups = is_linear_ ? 1 : product["groups"].integer();
  kernel_size_ = integers.sizes().slice(2).vec();
  const auto sized = [&](const char* name, int64_t least) {
    auto sizes = is_linear_ ? std::vector{least} : product[name].integers(kernel_size_.size());
    TORCH_CHECK(sizes.size() == kernel_size_.size() && std::ranges::min(sizes) >= least &&
                    std::ranges::max(sizes) <= std::numeric_limits<int16_t>::max(),
                "invalid ", name);
    return sizes;
  };
  TORCH_CHECK(groups > 0 && integers.size(0) % groups == 0, "invalid groups");
  input_channels_ = integers.size(1) * groups;
  std::shared_ptr<LayerWeights>& weights = shared.known[{weight.result(), groups}];
  weights_ = weights =
      weights ? weights : std::make_shared<LayerWeights>(integers, rounding, groups, shared.pages);

  options_.stride = sized("stride", 1);
  options_.dilation = sized("dilation", 1);
  options_.padding = sized("padding", 0);
  arrangement_ = {std::vector<int64_t>(kernel_size_.size()), static_cast<uint8_t>(input.zero()),
                  weights_->copies, weights_->channels};
  // The kernel pads with the byte 0, and the input's zero point is taken out through the bias.
  if (input.zero() != 0) {
    std::swap(options_.padding, arrangement_.padding);
  }
  fold_grids(program, layer, input, rounding);
}

void IntegerLayer::fold_grids(const FlatProgram& program, const Layer& layer, const Rounding& input,
                              const Rounding& weight) {
  at::Tensor scales = weight.scale.to(at::kDouble).mul(input.step()).expand(weights_->sums.sizes());
  at::Tensor bias = scales.mul(weights_->sums).mul(-input.zero());
  if (const at::Tensor own = program.constant((*layer.product)["bias"]); own.defined()) {
    bias = bias.add(own);
  }
  if (layer.activation != nullptr) {
    options_.post.push_back(post_operation(*layer.activation));
  }
  options_.gives_bytes = layer.quantize != nullptr;
  if (options_.gives_bytes) {
    const Rounding output = Rounding::of(program, *layer.quantize);
    if (layer.activation != nullptr) {
      options_.post.push_back(
          {Kind::kLinear, 1 / output.step(), static_cast<float>(output.zero())});
    } else {
      scales = scales.div(output.step());
      bias = bias.div(output.step()).add(output.zero());
    }
    if (output.low != 0 || output.high != 255) {
      options_.post.push_back(
          {Kind::kClip, static_cast<float>(output.low), static_cast<float>(output.high)});
    }
  }
  scales_ = scales.to(at::kFloat).contiguous();
  bias_ = bias.to(at::kFloat).contiguous();
  options_.scales = scales_.const_data_ptr<float>();
  options_.bias = bias_.const_data_ptr<float>();
}

at::Tensor IntegerLayer::run(Workspace& workspace, const at::Tensor& bytes) const {
  if (!is_linear_) {
    return convolve(workspace, bytes);
  }
  TORCH_CHECK(bytes.size(-1) == input_channels_, "the input does not suit the weight");
  at::DimVector sizes(bytes.sizes());
  sizes.back() = scales_.numel();
  const at::Tensor rows = bytes.contiguous().view({1, -1, input_channels_});
  return convolve(workspace, rows.transpose(1, 2)).transpose(1, 2).view(sizes);
}

at::Tensor IntegerLayer::convolve(Workspace& workspace, const at::Tensor& images) const {
  TORCH_CHECK(images.dim() == std::ssize(kernel_size_) + 2 && images.size(1) == input_channels_,
              "the input does not suit the weight");
  const at::ScalarType type = options_.gives_bytes ? at::kByte : at::kFloat;
  at::DimVector sizes{images.size(0), scales_.numel()};
  for (size_t axis = 0; axis < kernel_size_.size(); ++axis) {
    const int64_t padded =
        images.sizes()[axis + 2] + 2 * (options_.padding[axis] + arrangement_.padding[axis]);
    const int64_t reach = options_.dilation[axis] * (kernel_size_[axis] - 1) + 1;
    TORCH_CHECK(padded >= reach || is_linear_, "the input is smaller than the kernel");
    sizes.push_back((padded - reach) / options_.stride[axis] + 1);
  }
  if (images.numel() == 0) {
    TORCH_CHECK(sizes[0] == 0 || sizes[2] == 0, "the input is empty");
    return workspace.empty_channels_last(sizes, type);
  }
  const at::Tensor input = arrange(workspace, images, arrangement_);
  const Kernel kernel = kernel_for(input.sizes(), sizes);
  at::Tensor output = workspace.empty_channels_last(sizes, type);
  const auto scratch_bytes = static_cast<int64_t>(kernel->scratch_bytes());
  const at::Tensor scratch =
      scratch_bytes > 0 ? workspace.empty({scratch_bytes}, at::kByte) : at::Tensor();
  kernel->run(input.const_data_ptr<uint8_t>(), output.mutable_data_ptr(),
              scratch.defined() ? scratch.mutable_data_ptr() : nullptr);
  return output;
}

IntegerLayer::Kernel IntegerLayer::kernel_for(at::IntArrayRef input, at::IntArrayRef output) const {
  at::DimVector key;
  key.append(input.begin(), input.end());
  key.push_back(at::in_parallel_region() ? 1 : at::get_num_threads());
  const std::scoped_lock lock(mutex_);
  const auto found = std::find_if(kernels_.rbegin(), kernels_.rend(),
                                  [&](const auto& entry) { return entry.first == key; });
  if (found != kernels_.rend()) {
    std::rotate(found.base() - 1, found.base(), kernels_.end());
    return kernels_.back().second;
  }
  IntegerConvolution::Options options = options_;
  options.input = input.vec();
  options.output = output.vec();
  Kernel kernel = std::make_shared<IntegerConvolution>(options, *weights_->packed);
  if (kernels_.size() == kKeptKernels) {
    kernels_.erase(kernels_.begin());
  }
  return kernels_.emplace_back(key, std::move(kernel)).second;
}

}  // namespace netfold::detail::flat
