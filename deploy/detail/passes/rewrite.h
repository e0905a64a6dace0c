#pragma once

#include <netfold/compression/capture/detail/flat_program.h>

namespace netfold::detail::flat {

/// What a rule may ask of, and add to, the part of the program that precedes its step.
class Editor {
 public:
  explicit Editor(FlatProgram& program);

  /// The step that makes `value`, if its name is among `names`.
  const Step* producer(ValueId value, std::string_view names) const;
  /// The same, if that value has no second reader either.
  const Step* sole_producer(ValueId value, std::string_view names) const;
  /// The integers behind a value that is a dequantized constant, or null.
  const Step* quantized_constant(ValueId value) const;
  /// A constant, or a dequantized one.
  bool is_weight(ValueId value) const;

  /// Adds a step before the one that is being looked at.
  ValueId emit(Step step, const Value& result);

  FlatProgram& program;

 private:
  friend void rewrite(FlatProgram&, c10::function_ref<std::optional<ValueId>(Editor&, Step&)>);
  void note(const Step& step);

  mutable ValueMap<const Step*> producers_;
  mutable ValueMap<int64_t> uses_;
};

/// Shows `rule` each step in turn. It may change the step, or return a value that stands for the
/// step's one result. What is no longer needed is then dropped.
void rewrite(FlatProgram& program, c10::function_ref<std::optional<ValueId>(Editor&, Step&)> rule);

}  // namespace netfold::detail::flat
