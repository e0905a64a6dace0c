#include <netfold/compression/weight_compression/detail/packed_matrix.h>
#include <netfold/deploy/detail/onnx/packed_weights.h>

namespace netfold::detail::flat {
namespace {

/// A step whose arguments are constants, with a row for each output or else for each input. ONNX
/// has no type of 3 bits, so those levels take 4.
Name dequantize_matrix(Builder& onnx, const Step& step, bool transposed) {
  const auto bits = static_cast<int>(step["bits"].integer());
  const int64_t group_size = step["group_size"].integer();
  const int64_t columns = step["columns"].integer();
  const auto laid_out = [&](const at::Tensor& matrix) { return transposed ? matrix.t() : matrix; };
  const bool blocked = bits < 8 || group_size < columns;
  const auto parameter = [&](const char* name) {
    const at::Tensor values = onnx.program.constant(step[name]);
    return blocked ? laid_out(values) : values.flatten();
  };
  const auto integers = [&](const at::Tensor& values) {
    return bits < 8 ? onnx.int4_constant(values) : onnx.own_constant(values);
  };
  const at::Tensor levels = unpack_levels(onnx.program.constant(step["codes"]), bits, columns);
  const int64_t input_axis = transposed ? 0 : 1;
  return onnx("DequantizeLinear",
              {integers(laid_out(levels)), onnx.own_constant(parameter("scales")),
               integers(parameter("zero_points"))},
              blocked ? OnnxAttributes{{"axis", input_axis}, {"block_size", group_size}}
                      : OnnxAttributes{{"axis", 1 - input_axis}});
}

}  // namespace

std::optional<Name> packed_linear(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Step* weight = onnx.wiring.producer(call.step["weight"].value(), kUnpack);
  if (weight == nullptr) {
    return std::nullopt;
  }
  Name& transposed = onnx.transposed[weight->result()];
  if (transposed.empty()) {
    transposed = dequantize_matrix(onnx, *weight, true);
  }
  const Name product = onnx("MatMul", {call.self(), transposed});
  return call.step["bias"].none() ? product : onnx("Add", {product, onnx[call.step["bias"]]});
}

std::optional<Name> packed_embedding(const Conversion& call) {
  Builder& onnx = call.onnx;
  const Step* table = onnx.wiring.producer(call.step.input(), kUnpack);
  // Gather takes no integers of 4 bits.
  if (table == nullptr || (*table)["bits"].integer() != 8) {
    return std::nullopt;
  }
  Names rows;
  for (const char* part : {"codes", "scales", "zero_points"}) {
    rows.push_back(onnx("Gather", {onnx[(*table)[part]], onnx[call.step["indices"]]}));
  }
  return onnx(
      "DequantizeLinear", rows,
      {{"axis", call.result().rank() - 1}, {"block_size", (*table)["group_size"].integer()}});
}

void add_packed_weights(Converters& table) {
  table.add(kUnpack,
            [](const Conversion& call) { return dequantize_matrix(call.onnx, call.step, false); });
}

}  // namespace netfold::detail::flat
