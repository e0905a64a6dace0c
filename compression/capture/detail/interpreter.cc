#include <netfold/compression/capture/detail/interpreter.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/recorder.h>

namespace netfold::detail::flat {
namespace {

bool has_shape(const at::Tensor& tensor, const Dimensions& shape, Sizes sizes) {
  return std::ranges::equal(tensor.sizes(), shape, [&](int64_t size, const Size& expected) {
    return !expected.known() || expected.at(sizes) == size;
  });
}

}  // namespace

Sizes check_inputs(const FlatProgram& program, std::span<const at::Tensor> inputs) {
  if (inputs.size() != program.inputs.size()) {
    const auto name = [](std::string* out, const Terminal& input) { *out += input.name; };
    throw Error("Program", absl::StrCat("it takes ", program.inputs.size(), " tensor(s) (",
                                        absl::StrJoin(program.inputs, ", ", name), "), but got ",
                                        inputs.size(), "."));
  }
  Sizes sizes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const at::Tensor& given = inputs[i];
    const Value& expected = program[program.inputs[i].value];
    const auto refuse = [&](const std::string& cause) {
      throw Error("Program",
                  absl::StrCat("the input \"", program.inputs[i].name, "\" ", cause, "."));
    };
    if (!given.defined() || !given.is_cpu() || given.layout() != at::kStrided ||
        given.is_nested()) {
      refuse("must be a dense tensor on the CPU");
    }
    for (int64_t axis = 0; axis < std::min(given.dim(), expected.rank()); ++axis) {
      const Size& size = expected.shape[axis];
      int64_t& dynamic = size == kBatch ? sizes.batch : sizes.sequence;
      if (!size.fixed() && given.size(axis) == 0) {
        refuse("is empty");
      }
      dynamic = !size.fixed() && dynamic == 0 ? given.size(axis) : dynamic;
    }
    if (given.scalar_type() != expected.dtype || !has_shape(given, expected.shape, sizes)) {
      refuse("is " + describe(Value::of(given)) + ", but must be " + describe(expected) +
             (i == 0 ? "" : ", with dynamic sizes as in the inputs before it"));
    }
  }
  return sizes;
}

void check_result(const Step& step, const Value& expected, const at::Tensor& result, Sizes sizes) {
  if (!has_shape(result, expected.shape, sizes)) {
    throw Error("Program", "it does not cover this input: " + step.address + " gave " +
                               describe(Value::of(result)) + " in place of " + describe(expected) +
                               ".");
  }
}

std::vector<at::Tensor> run_step(const FlatProgram& program, const Step& step, Sizes sizes,
                                 c10::function_ref<const at::Tensor&(ValueId)> tensor_of) {
  std::vector<at::Tensor> results;
  try {
    results = call(step, sizes, program.device, tensor_of);
  } catch (const c10::Error& error) {
    throw Error("Program", step.address + " failed: " + error.what_without_backtrace());
  }
  if (results.size() != step.results.size()) {
    throw Error("Program", absl::StrCat("it does not cover this input: ", step.address, " gave ",
                                        results.size(), " tensors."));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Value& expected = program[step.results[i]];
    check_result(step, expected, results[i], sizes);
    // Where the model worked in place, the result kept the type of the tensor that it wrote.
    if (results[i].scalar_type() != expected.dtype) {
      results[i] = results[i].to(expected.dtype);
    }
  }
  return results;
}

std::vector<at::Tensor> interpret(const FlatProgram& program, std::span<const at::Tensor> inputs,
                                  const Observer& observer) {
  const PlainExecution plain;
  const Sizes sizes = check_inputs(program, inputs);
  const Wiring wiring(program);
  ValueMap<at::Tensor> tensors(program);
  const auto tensor_of = [&](ValueId id) -> const at::Tensor& {
    return program[id].constant.defined() ? program[id].constant : tensors[id];
  };
  for (size_t i = 0; i < inputs.size(); ++i) {
    tensors[program.inputs[i].value] = inputs[i];
  }
  for (const Step& step : program.steps) {
    const std::vector<at::Tensor> results = run_step(program, step, sizes, tensor_of);
    for (size_t i = 0; i < results.size(); ++i) {
      tensors[step.results[i]] = results[i];
      if (observer) {
        observer(step.results[i], results[i]);
      }
    }
    for (const ValueId input : step.inputs()) {
      if (wiring.readers(input).back() == &step) {
        tensors[input].reset();
      }
    }
  }
  std::vector<at::Tensor> outputs;
  for (const Terminal& output : program.outputs) {
    outputs.push_back(tensor_of(output.value));
  }
  return outputs;
}

std::string describe(const Value& value) {
  return dtype_name(value.dtype) + to_string(value.shape);
}

}  // namespace netfold::detail::flat
