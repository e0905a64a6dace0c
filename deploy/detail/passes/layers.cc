#include <ATen/ops/ones.h>
#include <ATen/ops/where.h>
#include <netfold/compression/capture/detail/rounding.h>
#include <netfold/deploy/detail/passes/passes.h>
#include <netfold/deploy/detail/passes/rewrite.h>

namespace netfold::detail::flat {
namespace {

using Integers = std::vector<int64_t>;

/// The constant as one value for each of `channels` slices along `axis`, if it broadcasts that way.
at::Tensor per_channel(const at::Tensor& constant, int64_t axis, int64_t rank, Size channels) {
  if (!constant.defined() || constant.dim() > rank || !channels.fixed()) {
    return {};
  }
  const int64_t own_axis = axis - (rank - constant.dim());
  const bool suits =
      constant.numel() == 1 || (own_axis >= 0 && constant.size(own_axis) == constant.numel() &&
                                constant.numel() == channels.constant);
  return suits ? constant.flatten().to(at::kDouble).expand({channels.constant}) : at::Tensor();
}

std::optional<ValueId> respell_convolution(Editor& editor, const Step& step) {
  const Value& weight = editor.program[step["weight"]];
  const Value& result = editor.program[step.result()];
  const size_t spatial = weight.shape.size() - 2;
  const auto sized = [&](const char* name, int64_t otherwise) {
    return step[name].is<Arg::List>() ? step[name].integers(spatial) : Integers(spatial, otherwise);
  };
  const auto reshape = [&](ValueId value, const Dimensions& shape) {
    return editor.emit({"aten::reshape", {value, shape}, step.address}, {result.dtype, shape});
  };
  const auto with_batch = [](Dimensions shape) {
    shape.insert(shape.begin(), 1);
    return shape;
  };
  const bool batched = result.rank() == weight.rank();
  if (!batched && !std::ranges::all_of(result.shape, &Size::known)) {
    return std::nullopt;
  }
  ValueId input = step.input();
  input = batched ? input : reshape(input, with_batch(editor.program[input].shape));
  Integers padding = sized("padding", 0);
  const Integers dilation = sized("dilation", 1);
  if (step["padding"] == Arg(std::string("same"))) {
    Value padded = editor.program[input];
    Integers extra;
    for (size_t axis = spatial; axis-- > 0;) {
      const int64_t total = dilation[axis] * (weight.shape[axis + 2].constant - 1);
      padding[axis] = total / 2;
      extra.insert(extra.end(), {0, total % 2});
      padded.shape[axis + 2].constant += padded.shape[axis + 2].known() ? total % 2 : 0;
    }
    if (std::ranges::contains(extra, 1)) {
      input = editor.emit({"aten::constant_pad_nd", {input, extra}, step.address}, padded);
    }
  }
  const bool transposed =
      step.name().starts_with("conv_transpose") || step["transposed"] == Arg(true);
  const ValueId output =
      editor.emit({"aten::convolution",
                   {input, step["weight"], step["bias"], sized("stride", 1), padding, dilation,
                    transposed, sized("output_padding", 0), step["groups"]},
                   step.address},
                  {result.dtype, batched ? result.shape : with_batch(result.shape)});
  return batched ? output : reshape(output, result.shape);
}

/// SmoothQuant leaves (x * f) (w / f), in which the factors cancel.
void cancel_factors(const Editor& editor, ValueId& input, ValueId& weight, int64_t input_axis) {
  const Step* left = editor.producer(input, "mul");
  const Step* right = editor.producer(weight, "mul");
  if (left == nullptr || right == nullptr || !left->args[0].is<ValueId>() ||
      !right->args[0].is<ValueId>()) {
    return;
  }
  const FlatProgram& program = editor.program;
  const auto keeps_shape = [&](const Step& step) {
    const Value& before = program[step.input()];
    return before.shape == program[step.result()].shape &&
           before.dtype == program[step.result()].dtype;
  };
  const Size channels = program[weight].shape[input_axis];
  const int64_t rank = program[input].rank();
  const at::Tensor a = per_channel(program.constant(left->args[1]), rank - 1, rank, channels);
  const at::Tensor b = per_channel(program.constant(right->args[1]), input_axis, 2, channels);
  constexpr double kRoundingOfFloats = 1e-6;
  if (a.defined() && b.defined() && keeps_shape(*left) && keeps_shape(*right) &&
      a.mul(b).sub(1).abs().le(kRoundingOfFloats).all().item<bool>()) {
    input = left->input();
    weight = right->input();
  }
}

ValueId transpose_weight(Editor& editor, ValueId weight, const std::string& address) {
  const auto transposed = [&](ValueId value) {
    const Value& matrix = editor.program[value];
    return editor.emit({"aten::permute", {value, Integers{1, 0}}, address},
                       {matrix.dtype, {matrix.shape[1], matrix.shape[0]}});
  };
  const Step* dequantize = editor.quantized_constant(weight);
  if (dequantize == nullptr) {
    return transposed(weight);
  }
  Rounding rounding = Rounding::of(editor.program, *dequantize);
  rounding.axis = rounding.axis ? std::optional(1 - *rounding.axis) : std::nullopt;
  const ValueId integers = transposed(dequantize->input());
  return editor.emit(rounding.dequantize(integers, address),
                     {at::kFloat, editor.program[integers].shape});
}

std::optional<ValueId> respell_product(Editor& editor, const Step& step) {
  const FlatProgram& program = editor.program;
  const bool adds = step.is("addmm");
  const bool is_linear = step.is("linear");
  ValueId input = step.args[adds ? 1 : 0].value();
  ValueId weight = step.args[adds ? 2 : 1].value();
  if (program[weight].rank() != 2 ||
      (adds && (step["beta"].number() != 1 || step["alpha"].number() != 1))) {
    return std::nullopt;
  }
  cancel_factors(editor, input, weight, is_linear ? 1 : 0);
  if (!is_linear && !editor.is_weight(weight)) {
    return std::nullopt;
  }
  const Value& result = program[step.result()];
  const Arg& bias = adds ? step.args[0] : step["bias"];
  const bool is_vector = !bias.none() && program[bias].shape == Dimensions{result.shape.back()};
  weight = is_linear ? weight : transpose_weight(editor, weight, step.address);
  const ValueId product = editor.emit(
      {"aten::linear", {input, weight, is_vector ? bias : Arg()}, step.address}, result);
  return bias.none() || is_vector
             ? product
             : editor.emit({"aten::add.Tensor", {product, bias}, step.address}, result);
}

/// x * factor + term, for each channel, in double precision.
struct Affine {
  at::Tensor factor;
  at::Tensor term;
};

std::optional<Affine> affine_of(const FlatProgram& program, const Step& step, int64_t axis) {
  const Value& input = program[step.input()];
  const Value& result = program[step.result()];
  const Size channels = input.shape[axis];
  if (!channels.fixed() || input.shape != result.shape || input.dtype != result.dtype) {
    return std::nullopt;
  }
  const at::Tensor ones = at::ones({channels.constant}, at::kDouble);
  if (step.is("batch_norm")) {
    const auto read = [&](const char* name, double otherwise) {
      return step[name].none() ? ones.mul(otherwise)
                               : per_channel(program.constant(step[name]), 0, 1, channels);
    };
    const std::array parts{read("weight", 1), read("bias", 0), read("running_mean", 0),
                           read("running_var", 1)};
    if (axis != 1 || step["training"].flag() || !std::ranges::all_of(parts, &at::Tensor::defined)) {
      return std::nullopt;
    }
    const at::Tensor factor = parts[0].div(parts[3].add(step["eps"].number()).sqrt());
    return Affine{factor, parts[1].sub(parts[2].mul(factor))};
  }
  const Arg& other = step.args[1];
  if ((other.is<Size>() && !other.size().fixed()) || !step["rounding_mode"].none()) {
    return std::nullopt;
  }
  const at::Tensor operand =
      other.is<ValueId>() ? per_channel(program.constant(other), axis, input.rank(), channels)
                          : ones.mul(other.number());
  if (!operand.defined()) {
    return std::nullopt;
  }
  if (step.is("add sub")) {
    return Affine{ones, operand.mul(step["alpha"].number() * (step.is("add") ? 1 : -1))};
  }
  return Affine{step.is("mul") ? operand : operand.reciprocal(), ones.mul(0)};
}

/// The integers stay as they are, but where a factor is negative or zero.
std::optional<ValueId> scale_integers(Editor& editor, const Step& dequantize,
                                      const at::Tensor& factor, int64_t axis) {
  FlatProgram& program = editor.program;
  const Rounding rounding = Rounding::of(program, dequantize);
  if (rounding.axis.value_or(axis) != axis) {
    return std::nullopt;
  }
  at::Tensor integers = program[dequantize.input()].constant;
  at::Tensor zero_point = rounding.zero_point.expand(factor.sizes());
  const auto spread = [&](const at::Tensor& values) { return along(values, axis, integers.dim()); };
  const at::Tensor scale = factor.abs().mul(rounding.scale).to(at::kFloat);
  constexpr double kNegligible = 1e-30;
  const at::Tensor dead = scale.lt(kNegligible);
  const at::Tensor flipped = factor.lt(0);
  if (dead.logical_or(flipped).any().item<bool>()) {
    // -q keeps a zero point of 0, and the complement works for any.
    const bool negates = integers.scalar_type() == at::kChar && integers.min().item<int>() > -128 &&
                         !zero_point.any().item<bool>();
    const auto mirror = [&](const at::Tensor& x) { return negates ? x.neg() : x.bitwise_not(); };
    zero_point = at::where(flipped, mirror(zero_point), zero_point);
    integers = at::where(spread(dead), spread(zero_point),
                         at::where(spread(flipped), mirror(integers), integers));
  }
  // A dead channel's bias is still rounded to its scale, so that is kept fine.
  const at::Tensor kept =
      at::where(dead, rounding.scale.expand(factor.sizes()).mul(1.0 / 256), scale);
  return editor.emit(add_rounding(program, kept, zero_point.contiguous(), axis)
                         .dequantize(program.add_constant(integers), dequantize.address),
                     program[dequantize.result()]);
}

std::optional<ValueId> fold_affine(Editor& editor, const Step& step) {
  FlatProgram& program = editor.program;
  const Step* before = step.is("batch_norm add sub mul div") && step.args[0].is<ValueId>()
                           ? editor.sole_producer(step.input(), "convolution linear layer_norm")
                           : nullptr;
  if (before == nullptr) {
    return std::nullopt;
  }
  const Value& result = program[before->result()];
  const bool transposed = (*before)["transposed"] == Arg(true);
  const Arg& weight = (*before)["weight"];
  const Arg& bias = (*before)["bias"];
  if ((result.dtype != at::kFloat && result.dtype != at::kDouble) || weight.none() ||
      !editor.is_weight(weight.value()) || (!bias.none() && !program.constant(bias).defined()) ||
      (transposed && (*before)["groups"] != Arg(1)) ||
      (!before->is("convolution") && program[weight].rank() != (before->is("linear") ? 2 : 1))) {
    return std::nullopt;
  }
  const auto affine = affine_of(program, step, before->is("convolution") ? 1 : result.rank() - 1);
  if (!affine || !affine->factor.add(affine->term).isfinite().all().item<bool>()) {
    return std::nullopt;
  }
  const int64_t axis = transposed ? 1 : 0;
  std::optional<ValueId> scaled = weight.value();
  if (affine->factor.ne(1).any().item<bool>()) {
    const at::Tensor floats = program.constant(weight);
    scaled =
        floats.defined()
            ? program.add_constant(
                  floats.mul(along(affine->factor, axis, floats.dim()).to(result.dtype)))
            : scale_integers(editor, *editor.quantized_constant(*scaled), affine->factor, axis);
  }
  if (!scaled) {
    return std::nullopt;
  }
  const at::Tensor term =
      bias.none() ? affine->term : affine->term.addcmul(program.constant(bias), affine->factor);
  Step layer = *before;
  const size_t position = before->is("layer_norm") ? 2 : 1;
  layer.args[position] = *scaled;
  layer.args[position + 1] = program.add_constant(term.to(result.dtype));
  return editor.emit(std::move(layer), result);
}

}  // namespace

void respell_layers(FlatProgram& program) {
  rewrite(program, [](Editor& editor, Step& step) -> std::optional<ValueId> {
    if (step.is("conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d "
                "convolution _convolution _convolution_mode")) {
      return respell_convolution(editor, step);
    }
    return step.is("linear addmm mm matmul") ? respell_product(editor, step) : std::nullopt;
  });
}

void fold_into_layers(FlatProgram& program) { rewrite(program, fold_affine); }

}  // namespace netfold::detail::flat
