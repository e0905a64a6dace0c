#include <absl/hash/hash.h>
#include <netfold/compression/capture/detail/interpreter.h>
#include <netfold/compression/capture/detail/rounding.h>
#include <netfold/compression/weight_compression/detail/packed_matrix.h>
#include <netfold/deploy/detail/passes/passes.h>
#include <netfold/deploy/detail/passes/rewrite.h>

namespace netfold::detail::flat {
namespace {

/// A slice that merely happens to reach the end at the sizes that were tried is not whole.
bool is_whole_slice(const Step& step, const Value& input) {
  const Size& length = input.shape[input.wrap(step["dim"].integer())];
  const Arg& end = step["end"];
  return (step["start"].none() || step["start"] == Arg(0)) && step["step"] == Arg(1) &&
         (end.none() || end == Arg(std::numeric_limits<int64_t>::max()) || end.size() == length ||
          (length.fixed() && end.size().fixed() && end.integer() >= length.constant));
}

std::optional<ValueId> drop_identity(Editor& editor, Step& step) {
  if (!step.is("reshape expand permute slice copy")) {
    return std::nullopt;
  }
  const FlatProgram& program = editor.program;
  const Value& result = program[step.result()];
  if (step.is("copy")) {
    if (!step.args[1].is<ValueId>()) {
      return editor.emit({"aten::fill.Scalar", {step.args[0], step.args[1]}, step.address}, result);
    }
    ValueId source = step.args[1].value();
    if (program[source].dtype != result.dtype) {
      source = editor.emit({"aten::to.dtype", {source, result.dtype}, step.address},
                           {result.dtype, program[source].shape});
    }
    return same_shape(program[source].shape, result.shape)
               ? source
               : editor.emit({"aten::expand_as", {source, step.args[0]}, step.address}, result);
  }
  if (const Step* before =
          step.is("reshape") ? editor.producer(step.input(), "reshape") : nullptr) {
    step.args[0] = before->args[0];
  }
  const Value& input = program[step.input()];
  const bool same = step.is("permute") ? std::ranges::is_sorted(step.args[1].integers())
                    : step.is("slice") ? is_whole_slice(step, input)
                                       : same_shape(input.shape, result.shape);
  return same ? std::optional(step.input()) : std::nullopt;
}

/// Of the shape and a few values, so that large weights are not read.
size_t hash_of(const at::Tensor& tensor) {
  at::Tensor corner = tensor;
  while (corner.dim() > 0 && corner.numel() > 16) {
    corner = corner.dim() > 1 ? corner.select(0, 0) : corner.narrow(0, 0, 16);
  }
  corner = corner.contiguous();
  return absl::HashOf(
      tensor.sizes().vec(),
      std::string(static_cast<const char*>(corner.const_data_ptr()), corner.nbytes()));
}

void merge_constants(FlatProgram& program) {
  absl::flat_hash_map<size_t, std::vector<ValueId>> by_hash;
  ValueMap<std::optional<ValueId>> kept(program);
  const auto merge = [&](ValueId& value) {
    const at::Tensor& tensor = program[value].constant;
    if (tensor.defined() && !kept[value]) {
      std::vector<ValueId>& similar = by_hash[hash_of(tensor)];
      const auto same = std::ranges::find_if(
          similar, [&](ValueId other) { return same_tensor(program[other].constant, tensor); });
      kept[value] = same == similar.end() ? similar.emplace_back(value) : *same;
    }
    value = kept[value].value_or(value);
  };
  for (Step& step : program.steps) {
    std::ranges::for_each(step.args, [&](Arg& arg) { arg.for_each<ValueId>(merge); });
  }
}

}  // namespace

void drop_identities(FlatProgram& program) { rewrite(program, drop_identity); }

void merge_repeats(FlatProgram& program) {
  merge_constants(program);
  absl::flat_hash_map<size_t, std::vector<Step>> earlier;
  rewrite(program, [&](Editor& /*editor*/, Step& step) -> std::optional<ValueId> {
    if (step.results.size() != 1 || step.is_random()) {
      return std::nullopt;
    }
    size_t hash = absl::HashOf(std::string(step.name()), step.inputs());
    for (const Arg& arg : step.args) {
      arg.for_each<Size>([&](const Size& size) { hash = absl::HashOf(hash, size.constant); });
    }
    std::vector<Step>& similar = earlier[hash];
    for (const Step& other : similar) {
      if (other.op == step.op && other.args == step.args &&
          program[other.result()].dtype == program[step.result()].dtype) {
        return other.result();
      }
    }
    similar.push_back(step);
    return std::nullopt;
  });
}

void fold_constants(FlatProgram& program, Packed packed) {
  const Wiring wiring(program);
  std::vector<bool> folded;
  const auto constant_of = [&](ValueId id) -> const at::Tensor& { return program[id].constant; };
  // A weight's intermediate forms are let go of at once, and not when the pass ends.
  ValueMap<size_t> folded_reads(program);
  for (const Step& step : program.steps) {
    const bool stays = step.is(kDequantize) || (packed == Packed::kKeep && step.is(kUnpack));
    const bool fixed = !stays && step.is_fixed() &&
                       std::ranges::all_of(step.inputs(), &at::Tensor::defined, constant_of);
    folded.push_back(fixed);
    if (!fixed) {
      continue;
    }
    const std::vector<at::Tensor> results = run_step(program, step, {}, constant_of);
    for (size_t i = 0; i < results.size(); ++i) {
      program[step.results[i]].constant = results[i];
    }
    for (const ValueId input : step.inputs()) {
      if (++folded_reads[input] == wiring.readers(input).size()) {
        program[input].constant.reset();
      }
    }
  }
  size_t index = 0;
  for (Step& step : std::exchange(program.steps, {})) {
    if (!folded[index++]) {
      program.steps.push_back(std::move(step));
    }
  }
  program.prune();
}

}  // namespace netfold::detail::flat
