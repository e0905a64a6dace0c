#include <netfold/deploy/detail/capture/capture.h>
#include <netfold/deploy/detail/integer/executor.h>
#include <netfold/deploy/detail/passes/passes.h>
#include <netfold/deploy/detail/program_file.h>
#include <netfold/deploy/program.h>

namespace netfold {
namespace {

using namespace detail::flat;

std::vector<TensorSignature> signatures(const FlatProgram& program,
                                        const std::vector<Terminal>& terminals) {
  std::vector<TensorSignature> listed;
  for (const auto& [name, value] : terminals) {
    listed.push_back({name, program[value].dtype});
    for (const Size& size : program[value].shape) {
      listed.back().shape.push_back(to_string(size));
    }
  }
  return listed;
}

}  // namespace

std::vector<at::Tensor> Program::run(const std::vector<at::Tensor>& inputs) const {
  return executor_->run(inputs);
}

std::vector<TensorSignature> Program::inputs() const {
  return signatures(executor_->program(), executor_->program().inputs);
}

std::vector<TensorSignature> Program::outputs() const {
  return signatures(executor_->program(), executor_->program().outputs);
}

std::vector<FloatOperator> Program::float_operators() const {
  std::vector<FloatOperator> listed;
  std::set<std::pair<std::string, std::string>> seen;
  for (const Task& task : executor_->tasks()) {
    const FloatOperator call{task.subject->address, std::string(task.subject->name()),
                             task.in_float};
    if (!call.reason.empty() && seen.emplace(call.address, call.op).second) {
      listed.push_back(call);
    }
  }
  return listed;
}

void Program::save(const std::filesystem::path& path) const {
  write_program(executor_->program(), path);
}

Program freeze(const Network& net, const Example& example, const DynamicAxes& axes) {
  const PlainExecution plain;
  Recording recording = capture(net, example, axes, "freeze");
  simplify(recording.program);
  for (auto& value : recording.program.values) {
    if (value.constant.defined()) {
      value.constant = value.constant.clone(at::MemoryFormat::Contiguous);
    }
  }
  Program program(std::make_shared<Executor>(std::move(recording.program)));
  // Packs the weights, and compiles the kernels for the example's sizes.
  std::ranges::for_each(recording.inputs, [](at::Tensor& input) { input = input.cpu(); });
  program.run(recording.inputs);
  return program;
}

Program load_program(const std::filesystem::path& path) {
  const PlainExecution plain;
  FlatProgram program = read_program(path);
  try {
    return Program(std::make_shared<Executor>(std::move(program)));
  } catch (const std::exception& error) {
    refuse_file(path, error);
  }
}

}  // namespace netfold
