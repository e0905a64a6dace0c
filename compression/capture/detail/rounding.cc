#include <netfold/compression/capture/detail/rounding.h>
#include <torch/library.h>

namespace netfold::detail::flat {
namespace {

at::Tensor quantize_floats(const at::Tensor& x, const at::Tensor& scale,
                           const at::Tensor& zero_point, std::optional<int64_t> axis, int64_t low,
                           int64_t high) {
  return x.div(along(scale, axis, x.dim()))
      .round_()
      .add_(along(zero_point, axis, x.dim()))
      .clamp_(low, high)
      .to(zero_point.scalar_type());
}

at::Tensor dequantize_integers(const at::Tensor& integers, const at::Tensor& scale,
                               const at::Tensor& zero_point, std::optional<int64_t> axis) {
  return integers.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true)
      .sub_(along(zero_point, axis, integers.dim()))
      .mul_(along(scale, axis, integers.dim()));
}

TORCH_LIBRARY_FRAGMENT(netfold, library) {
  library.def(
      "quantize(Tensor self, Tensor scale, Tensor zero_point, int? axis, int low, int high) -> "
      "Tensor",
      &quantize_floats);
  library.def("dequantize(Tensor self, Tensor scale, Tensor zero_point, int? axis) -> Tensor",
              &dequantize_integers);
}

Arg axis_of(const Rounding& rounding) { return rounding.axis ? Arg(*rounding.axis) : Arg(); }

}  // namespace

Rounding Rounding::of(const FlatProgram& program, const Step& step) {
  const auto require = [&](bool holds) {
    TORCH_CHECK(holds, "the quantizer of ", step.address, " has invalid parameters");
  };
  Rounding rounding{step.args[1].value(), step.args[2].value(), program.constant(step.args[1]),
                    program.constant(step.args[2])};
  const at::Tensor& scale = rounding.scale;
  const at::Tensor& zero_point = rounding.zero_point;
  require(scale.defined() && zero_point.defined() && scale.sizes() == zero_point.sizes());
  const at::ScalarType type = zero_point.scalar_type();
  require(scale.scalar_type() == at::kFloat && (type == at::kByte || type == at::kChar));
  const Value& input = program[step.input()];
  require(input.dtype == (step.is(kQuantize) ? at::kFloat : type));
  if (!step.args[3].none()) {
    const int64_t axis = rounding.axis.emplace(step.args[3].integer());
    require(axis >= 0 && axis < input.rank() && input.shape[axis] == Size(scale.numel()));
  }
  require(scale.dim() == (rounding.axis ? 1 : 0));
  rounding = rounding.unclamped();
  if (step.is(kQuantize)) {
    const int64_t low = step.args[4].integer();
    const int64_t high = step.args[5].integer();
    require(rounding.low <= low && low <= high && high <= rounding.high);
    rounding.low = low;
    rounding.high = high;
  }
  return rounding;
}

Step Rounding::quantize(ValueId floats, std::string address) const {
  return {
      kQuantize, {floats, scale_id, zero_point_id, axis_of(*this), low, high}, std::move(address)};
}

Step Rounding::dequantize(ValueId integers, std::string address) const {
  return {kDequantize, {integers, scale_id, zero_point_id, axis_of(*this)}, std::move(address)};
}

Rounding Rounding::unclamped() const {
  Rounding whole = *this;
  whole.low = zero_point.scalar_type() == at::kByte ? 0 : -128;
  whole.high = whole.low + 255;
  return whole;
}

bool Rounding::same_grid(const Rounding& other) const {
  return axis == other.axis && same_tensor(scale, other.scale) &&
         same_tensor(zero_point, other.zero_point);
}

Rounding add_rounding(FlatProgram& program, const at::Tensor& scale, const at::Tensor& zero_point,
                      std::optional<int64_t> axis) {
  const ValueId scale_id = program.add_constant(scale);
  const ValueId zero_point_id = program.add_constant(zero_point);
  return Rounding{scale_id, zero_point_id, program[scale_id].constant,
                  program[zero_point_id].constant, axis}
      .unclamped();
}

at::Tensor along(const at::Tensor& values, std::optional<int64_t> axis, int64_t rank) {
  if (!axis) {
    return values;
  }
  std::vector<int64_t> shape(rank, 1);
  shape.at(*axis) = -1;
  return values.reshape(shape);
}

}  // namespace netfold::detail::flat
