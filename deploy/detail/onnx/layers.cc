#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>
#include <netfold/compression/capture/detail/rounding.h>
#include <netfold/deploy/detail/onnx/packed_weights.h>

#include <cfloat>

namespace netfold::detail::flat {
namespace {

OnnxAttributes axis_of(std::optional<int64_t> axis) {
  return axis ? OnnxAttributes{{"axis", *axis}} : OnnxAttributes();
}

/// Runtimes fuse quantizers of activations as if they had one scale. So those with several are
/// spelled as arithmetic, with these for their parameters.
Name spread(const Conversion& call, const at::Tensor& values, const Rounding& rounding) {
  return call.onnx.constant(along(values.to(at::kFloat), rounding.axis, call.input().rank()));
}

Name quantize(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Rounding rounding = Rounding::of(onnx.program, call.step);
  if (rounding.axis) {
    const Name rounded =
        onnx("Round", {onnx("Div", {call.self(), spread(call, rounding.scale, rounding)})});
    const Name levels = onnx("Add", {rounded, spread(call, rounding.zero_point, rounding)});
    return onnx.cast(onnx("Clip", {levels, onnx.as(rounding.low, at::kFloat),
                                   onnx.as(rounding.high, at::kFloat)}),
                     at::kFloat, call.result().dtype);
  }
  const auto limit = [&](int64_t level) {
    return onnx.as(static_cast<double>(level - rounding.zero()) * rounding.step(), at::kFloat);
  };
  const Name x = rounding.high - rounding.low < 255
                     ? onnx("Clip", {call.self(), limit(rounding.low), limit(rounding.high)})
                     : call.self();
  return onnx("QuantizeLinear", {x, onnx[rounding.scale_id], onnx[rounding.zero_point_id]});
}

Name dequantize_weight(Builder& onnx, const Name& integers, int64_t rank, const at::Tensor& scale,
                       const at::Tensor& zero_point, std::optional<int64_t> axis) {
  // ONNX Runtime would fuse a convolution whose channels differ in their zero points, and then
  // fail.
  if (rank > 2 && zero_point.min().ne(zero_point.max()).item<bool>()) {
    const Name shifted = onnx("DequantizeLinear", {integers, onnx.constant(scale)}, axis_of(axis));
    return onnx("Sub", {shifted, onnx.constant(along(scale.mul(zero_point), axis, rank))});
  }
  // Its option for CPUs without VNNI fails on a zero point that several weights share.
  return onnx("DequantizeLinear", {integers, onnx.constant(scale), onnx.own_constant(zero_point)},
              axis_of(axis));
}

Name dequantize(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Rounding rounding = Rounding::of(onnx.program, call.step);
  if (call.input().constant.defined()) {
    return dequantize_weight(onnx, call.self(), call.input().rank(), rounding.scale,
                             rounding.zero_point, rounding.axis);
  }
  if (rounding.axis) {
    const Name levels = onnx("Sub", {call.operand(0), spread(call, rounding.zero_point, rounding)});
    return onnx("Mul", {levels, spread(call, rounding.scale, rounding)});
  }
  return onnx("DequantizeLinear",
              {call.self(), onnx[rounding.scale_id], onnx[rounding.zero_point_id]});
}

struct Parameters {
  Name weight;
  Name bias;
  /// A bias that has to be added after the layer, along its second axis.
  at::Tensor later_bias = {};

  Name complete(const Conversion& call, const Name& product, int64_t rank) const {
    return later_bias.defined()
               ? call.onnx("Add", {product, call.onnx.constant(along(later_bias, 1, rank))})
               : product;
  }
};

/// Runtimes fuse a quantized layer only if its bias is 32-bit integers on the scale of its sums.
Parameters parameters(const Conversion& call) {
  Builder& onnx = call.onnx;
  const FlatProgram& program = onnx.program;
  const Step* input = onnx.wiring.producer(call.step.input(), kDequantize);
  const Step* weight = onnx.wiring.producer(call.step["weight"].value(), kDequantize);
  const at::Tensor bias = program.constant(call.step["bias"]);
  const int64_t output_axis = call.step["transposed"] == Arg(true) ? 1 : 0;
  Parameters names{onnx[call.step["weight"]], onnx[call.step["bias"]]};
  if (input == nullptr || weight == nullptr || !bias.defined() || !(*input)["axis"].none()) {
    return names;
  }
  const Rounding rounding = Rounding::of(program, *weight);
  const at::Tensor integers = program[weight->input()].constant;
  if (!integers.defined() || rounding.axis.value_or(output_axis) != output_axis ||
      integers.size(output_axis) != bias.numel() || !bias.isfinite().all().item<bool>()) {
    return names;
  }
  // With few levels that scale is so coarse that rounding the bias would change the results. ONNX
  // Runtime would round a float one itself.
  constexpr int64_t kFewestProducts = 1 << 13;
  const Step* source = onnx.wiring.producer(input->input(), kQuantize);
  const Rounding of_input = Rounding::of(program, source != nullptr ? *source : *input);
  const int64_t weight_levels = integers.max().item<int64_t>() - integers.min().item<int64_t>();
  if (weight_levels * (of_input.high - of_input.low) < kFewestProducts) {
    return {names.weight, {}, bias};
  }
  const at::Tensor input_scale = of_input.scale;
  at::Tensor scale = rounding.scale;
  // A channel whose weights are next to nothing beside its bias takes a coarser scale, so that the
  // bias fits.
  constexpr double kLargestBias = 1 << 30;
  const at::Tensor least =
      bias.abs().div(input_scale).div(kLargestBias).maximum(input_scale.reciprocal().mul(FLT_MIN));
  if (least.gt(scale).any().item<bool>()) {
    scale = least.maximum(scale);
    const at::Tensor zero_point = rounding.zero_point.expand(scale.sizes());
    const auto each = [&](const at::Tensor& values) {
      return along(values, output_axis, integers.dim());
    };
    const at::Tensor coarser = integers.to(at::kFloat)
                                   .sub(each(zero_point))
                                   .mul(each(rounding.scale.div(scale)))
                                   .round()
                                   .add(each(zero_point));
    names.weight = dequantize_weight(onnx, onnx.constant(coarser.to(integers.scalar_type())),
                                     integers.dim(), scale, zero_point, output_axis);
  }
  const at::Tensor sum_scale = scale.mul(input_scale);
  names.bias = onnx("DequantizeLinear",
                    {onnx.constant(bias.to(at::kDouble).div(sum_scale).round().to(at::kInt)),
                     onnx.constant(sum_scale)},
                    axis_of(sum_scale.dim() == 0 ? std::nullopt : std::optional(0)));
  return names;
}

Name convolution(const Conversion& call) {
  const Step& step = call.step;
  const Parameters layer = parameters(call);
  const Integers padding = step["padding"].integers();
  Integers pads = padding;
  pads.insert(pads.end(), padding.begin(), padding.end());
  const Dimensions& shape = call.value(step["weight"]).shape;
  OnnxAttributes attributes{
      {"kernel_shape", Arg(Dimensions(shape.begin() + 2, shape.end())).integers()},
      {"strides", step["stride"].integers()},
      {"pads", pads},
      {"dilations", step["dilation"].integers()},
      {"group", step["groups"].integer()}};
  const bool transposed = step["transposed"].flag();
  if (transposed) {
    attributes["output_padding"] = step["output_padding"].integers();
  }
  return layer.complete(call,
                        call.onnx(transposed ? "ConvTranspose" : "Conv",
                                  {call.self(), layer.weight, layer.bias}, attributes),
                        call.result().rank());
}

Name linear(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Step& step = call.step;
  const Dimensions& shape = call.value(step["weight"]).shape;
  TORCH_CHECK(shape.size() == 2, "its weight is not a matrix");
  if (const std::optional<Name> packed = packed_linear(call)) {
    return *packed;
  }
  const Parameters layer = parameters(call);
  const auto multiply = [&](const Name& x) {
    return layer.complete(call, onnx("Gemm", {x, layer.weight, layer.bias}, {{"transB", 1}}), 2);
  };
  if (call.input().rank() == 2) {
    return multiply(call.self());
  }
  // Gemm takes the bias and the weight as it is stored, but only a matrix for its input.
  Name rows = onnx.reshape(call.self(), {-1, shape[1]});
  const Step* source = onnx.wiring.producer(step.input(), kDequantize);
  if (source != nullptr && (*source)["axis"].none()) {
    const Name scale = onnx[source->args[1]];
    const Name zero_point = onnx[source->args[2]];
    rows = onnx("DequantizeLinear",
                {onnx("QuantizeLinear", {rows, scale, zero_point}), scale, zero_point});
  }
  const Name product = multiply(rows);
  Dimensions result = call.result().shape;
  if (std::ranges::count(result, Size::unknown()) > 1) {
    const Name leading = onnx.slice(onnx("Shape", {call.self()}), 0, 0, -1);
    return onnx("Reshape", {product, onnx.concat({leading, onnx.sizes(Dimensions{shape[0]})}, 0)});
  }
  std::ranges::replace(result, Size::unknown(), Size(-1));
  return onnx.reshape(product, result);
}

Name added_product(const Conversion& call) {
  Builder& onnx = call.onnx;
  const auto times = [&](const Name& x, const char* factor) {
    return call.step[factor].number() == 1 ? x : onnx("Mul", {x, call.operand(factor)});
  };
  const Name product = times(onnx("MatMul", {call.operand(1), call.operand(2)}), "alpha");
  return call.step["beta"].number() == 0 ? product
                                         : onnx("Add", {product, times(call.operand(0), "beta")});
}

OnnxAttributes epsilon_of(const Step& step) {
  return {{"epsilon", static_cast<float>(step["eps"].number())}};
}

/// The argument, or else a tensor of this shape that holds `fill`.
Name or_filled(const Conversion& call, const char* argument, const Dimensions& shape, double fill) {
  return call.step[argument].none()
             ? call.onnx.constant(at::ones(Arg(shape).integers(), call.result().dtype).mul(fill))
             : call.operand(argument);
}

Name channel_norm(const Conversion& call) {
  const Step& step = call.step;
  const Dimensions channels{call.input().shape[1]};
  const Names inputs{call.self(), or_filled(call, "weight", channels, 1),
                     or_filled(call, "bias", channels, 0)};
  if (step["use_input_stats"] == Arg(true)) {
    return call.onnx("InstanceNormalization", inputs, epsilon_of(step));
  }
  TORCH_CHECK(step["training"] != Arg(true), "it uses the statistics of the batch");
  return call.onnx(
      "BatchNormalization",
      {inputs[0], inputs[1], inputs[2], call.operand("running_mean"), call.operand("running_var")},
      epsilon_of(step));
}

Name group_norm(const Conversion& call) {
  Builder& onnx = call.onnx;
  const int64_t groups = call.step["num_groups"].integer();
  const at::Tensor ones = at::ones({groups}, call.result().dtype);
  const Name grouped = onnx("Reshape", {call.self(), onnx.sizes(Integers{0, groups, -1})});
  const Name normalized =
      onnx("InstanceNormalization", {grouped, onnx.constant(ones), onnx.constant(ones.mul(0))},
           epsilon_of(call.step));
  Name x = onnx("Reshape", {normalized, onnx("Shape", {call.self()})});
  Dimensions shape(call.input().rank() - 1, 1);
  shape[0] = -1;
  for (const auto& [argument, op] : {std::pair("weight", "Mul"), std::pair("bias", "Add")}) {
    x = call.step[argument].none() ? x : onnx(op, {x, onnx.reshape(call.operand(argument), shape)});
  }
  return x;
}

Name layer_norm(const Conversion& call) {
  const Dimensions& shape = call.input().shape;
  const int64_t count = std::ssize(call.step["normalized_shape"].list());
  OnnxAttributes attributes = epsilon_of(call.step);
  attributes["axis"] = -count;
  const Name weight = or_filled(call, "weight", Dimensions(shape.end() - count, shape.end()), 1);
  return call.onnx("LayerNormalization", {call.self(), weight, call.operand("bias")}, attributes);
}

Name rms_norm(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Step& step = call.step;
  Integers axes;
  for (int64_t axis = -std::ssize(step["normalized_shape"].list()); axis < 0; ++axis) {
    axes.push_back(axis);
  }
  const double epsilon = !step["eps"].none()
                             ? step["eps"].number()
                             : (call.result().dtype == at::kDouble ? DBL_EPSILON : FLT_EPSILON);
  const Name squares =
      onnx("ReduceMean", {onnx("Mul", {call.self(), call.self()})}, {{"axes", axes}});
  const Name x =
      onnx("Div", {call.self(), onnx("Sqrt", {onnx("Add", {squares, call.number(epsilon)})})});
  return step["weight"].none() ? x : onnx("Mul", {x, call.operand("weight")});
}

}  // namespace

void add_layers(Converters& table) {
  table.add(kQuantize, quantize);
  table.add(kDequantize, dequantize);
  table.add("convolution", convolution);
  table.add("linear", linear);
  table.add("matmul mm bmm mv dot", [](const Conversion& call) {
    return call.onnx("MatMul", {call.operand(0), call.operand(1)});
  });
  table.add("addmm baddbmm", added_product);
  table.add("einsum", [](const Conversion& call) {
    Names operands;
    for (const Arg& tensor : call.step["tensors"].list()) {
      operands.push_back(call.onnx.as(tensor, call.result().dtype));
    }
    std::string equation = call.step["equation"].text();
    std::erase(equation, ' ');
    return call.onnx("Einsum", operands, {{"equation", equation}});
  });
  table.add("batch_norm instance_norm", channel_norm);
  table.add("group_norm", group_norm);
  table.add("layer_norm", layer_norm);
  table.add("rms_norm", rms_norm);
}

}  // namespace netfold::detail::flat
