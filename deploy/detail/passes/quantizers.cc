#include <netfold/deploy/detail/passes/fused_layer.h>
#include <netfold/deploy/detail/passes/passes.h>
#include <netfold/deploy/detail/passes/rewrite.h>

namespace netfold::detail::flat {
namespace {

/// The integer that `number` is rounded to.
int64_t level_of(double number, const Rounding& rounding) {
  const double level = std::nearbyint(static_cast<float>(number) / rounding.step());
  return static_cast<int64_t>(
      std::clamp<double>(level + rounding.zero(), rounding.low, rounding.high));
}

/// Rounding keeps order, so it commutes with whatever only picks, moves or limits values.
ValueId quantize_early(Editor& editor, ValueId value, Rounding rounding,
                       const std::string& address) {
  const FlatProgram& program = editor.program;
  const Value integers{at::kByte, program[value].shape};
  if (const Step* clip = editor.sole_producer(value, kClips)) {
    const auto bounds = bounds_of(*clip);
    if (bounds && program[clip->input()].dtype == at::kFloat) {
      std::tie(rounding.low, rounding.high) =
          std::pair(level_of(bounds->first, rounding), level_of(bounds->second, rounding));
      return quantize_early(editor, clip->input(), rounding, address);
    }
  }
  const Step* move = editor.sole_producer(value, kMoves);
  const auto is_float = [&](ValueId input) { return program[input].dtype == at::kFloat; };
  if (move != nullptr && !move->is("slice select") &&
      std::ranges::all_of(move->inputs(), is_float)) {
    Step moved = *move;
    moved.args[0].for_each<ValueId>([&](ValueId& input) {
      const ValueId early = quantize_early(editor, input, rounding, address);
      input = editor.emit(rounding.dequantize(early, address), program[input]);
    });
    return editor.emit(rounding.unclamped().quantize(editor.emit(moved, program[value]), address),
                       integers);
  }
  const Step* dequantize = editor.producer(value, kDequantize);
  if (dequantize != nullptr && rounding.high - rounding.low == 255 &&
      rounding.same_grid(Rounding::of(program, *dequantize))) {
    return dequantize->input();
  }
  return editor.emit(rounding.quantize(value, address), integers);
}

std::optional<ValueId> look_up(Editor& editor, const Step& step) {
  const Step* table = step.is("embedding") ? editor.quantized_constant(step.input()) : nullptr;
  if (table == nullptr) {
    return std::nullopt;
  }
  FlatProgram& program = editor.program;
  const Rounding rounding = Rounding::of(program, *table);
  const Value& result = program[step.result()];
  const auto rows_of = [&](ValueId matrix) {
    Value rows{program[matrix].dtype, result.shape};
    rows.shape.back() = program[matrix].shape[1];
    return editor.emit({"aten::embedding", {matrix, step.args[1]}, step.address}, rows);
  };
  const auto for_each_row = [&](const at::Tensor& values) {
    return rows_of(program.add_constant(values.to(at::kFloat).unsqueeze(1)));
  };
  ValueId rows = rows_of(table->input());
  if (rounding.axis != 0) {
    Rounding last = rounding;
    last.axis = rounding.axis ? std::optional(result.rank() - 1) : std::nullopt;
    return editor.emit(last.dequantize(rows, step.address), result);
  }
  rows = editor.emit({"aten::to.dtype", {rows, at::kFloat}, step.address}, result);
  if (rounding.zero_point.any().item<bool>()) {
    rows = editor.emit(
        {"aten::sub.Tensor", {rows, for_each_row(rounding.zero_point)}, step.address}, result);
  }
  return editor.emit({"aten::mul.Tensor", {rows, for_each_row(rounding.scale)}, step.address},
                     result);
}

}  // namespace

void hoist_quantizers(FlatProgram& program) {
  rewrite(program, [](Editor& editor, Step& step) -> std::optional<ValueId> {
    if (!step.is(kQuantize)) {
      return std::nullopt;
    }
    const Rounding rounding = Rounding::of(editor.program, step);
    return rounding.is_plain()
               ? std::optional(quantize_early(editor, step.input(), rounding, step.address))
               : std::nullopt;
  });
}

void look_up_integers(FlatProgram& program) { rewrite(program, look_up); }

}  // namespace netfold::detail::flat
