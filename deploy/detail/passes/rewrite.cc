#include <netfold/compression/capture/detail/rounding.h>
#include <netfold/deploy/detail/passes/rewrite.h>

namespace netfold::detail::flat {

Editor::Editor(FlatProgram& program) : program(program), producers_(program), uses_(program) {
  for (const Step& step : program.steps) {
    std::ranges::for_each(step.inputs(), [&](ValueId input) { ++uses_[input]; });
  }
  for (const Terminal& output : program.outputs) {
    ++uses_[output.value];
  }
}

const Step* Editor::producer(ValueId value, std::string_view names) const {
  const Step* step = producers_[value];
  return step != nullptr && step->is(names) ? step : nullptr;
}

const Step* Editor::sole_producer(ValueId value, std::string_view names) const {
  return uses_[value] <= 1 ? producer(value, names) : nullptr;
}

const Step* Editor::quantized_constant(ValueId value) const {
  const Step* step = producer(value, kDequantize);
  return step != nullptr && program[step->input()].constant.defined() ? step : nullptr;
}

bool Editor::is_weight(ValueId value) const {
  return program[value].constant.defined() || quantized_constant(value) != nullptr;
}

ValueId Editor::emit(Step step, const Value& result) {
  std::ranges::for_each(step.inputs(), [&](ValueId input) { ++uses_[input]; });
  const ValueId value = program.append(std::move(step), result);
  note(program.steps.back());
  return value;
}

void Editor::note(const Step& step) {
  std::ranges::for_each(step.results, [&](ValueId result) { producers_[result] = &step; });
}

void rewrite(FlatProgram& program, c10::function_ref<std::optional<ValueId>(Editor&, Step&)> rule) {
  Editor editor(program);
  ValueMap<std::optional<ValueId>> replacements(program);
  const auto follow = [&](ValueId& value) { value = replacements[value].value_or(value); };
  for (Step& step : std::exchange(program.steps, {})) {
    std::ranges::for_each(step.args, [&](Arg& arg) { arg.for_each<ValueId>(follow); });
    std::optional<ValueId> replacement;
    try {
      replacement = rule(editor, step);
    } catch (const DynamicArgument&) {  // The rule does not apply.
    }
    if (replacement) {
      std::ranges::for_each(step.inputs(), [&](ValueId input) { --editor.uses_[input]; });
      editor.uses_[*replacement] += editor.uses_[step.result()];
      replacements[step.result()] = replacement;
    } else {
      editor.note(program.steps.emplace_back(std::move(step)));
    }
  }
  std::ranges::for_each(program.outputs, follow, &Terminal::value);
  program.prune();
}

}  // namespace netfold::detail::flat
