#include <ATen/Parallel.h>
#include <ATen/ops/cat.h>
#include <netfold/deploy/detail/integer/executor.h>

namespace netfold::detail::flat {

Executor::Executor(FlatProgram program) : program_(std::move(program)), split_(program_) {
  const PlainExecution plain;
  ValueMap<bool> constant(program_);
  for (const Value& value : program_.values) {
    constant[static_cast<ValueId>(constants_.tensors.size())] = value.constant.defined();
    constants_.tensors.push_back(value.constant);
  }
  // What reads only constants, as the dequantizing of a float layer's weight does, runs once.
  for (Task& task : lower(program_)) {
    const auto is_constant = [&](ValueId id) -> bool { return constant[id]; };
    if (task.step->is_fixed() && task.subject->is_fixed() &&
        std::ranges::all_of(task.inputs, is_constant)) {
      std::ranges::for_each(task.step->results, [&](ValueId id) { constant[id] = true; });
      constant_tasks_.push_back(std::move(task));
    } else {
      tasks_.push_back(std::move(task));
    }
  }
  ValueMap<bool> read_later(program_);
  for (const Terminal& output : program_.outputs) {
    read_later[output.value] = true;
  }
  last_reads_.resize(tasks_.size());
  for (size_t index = tasks_.size(); index-- > 0;) {
    for (const auto* values :
         {&std::as_const(tasks_[index].inputs), &tasks_[index].step->results}) {
      for (const ValueId value : *values) {
        if (!std::exchange(read_later[value], true) && !constant[value]) {
          last_reads_[index].push_back(value);
        }
      }
    }
  }
}

std::unique_ptr<Run> Executor::take_run() const {
  const std::scoped_lock lock(mutex_);
  for (const Task& task : constant_tasks_) {
    task.run(constants_);
  }
  constant_tasks_.clear();
  if (idle_.empty()) {
    return std::make_unique<Run>(Run{.tensors = constants_.tensors});
  }
  std::unique_ptr<Run> run = std::move(idle_.back());
  idle_.pop_back();
  return run;
}

std::vector<at::Tensor> Executor::run(std::span<const at::Tensor> inputs,
                                      const Observer& observer) const {
  const PlainExecution plain;
  const Sizes sizes = check_inputs(program_, inputs);
  const int64_t threads = at::in_parallel_region() ? 1 : at::get_num_threads();
  const BatchSplit::Parts parts = observer ? BatchSplit::Parts() : split_.plan(sizes, threads);
  if (parts.count == 0) {
    return run_whole(inputs, sizes, observer);
  }
  const auto run_part = [&](int64_t first, int64_t samples) {
    const PlainExecution on_this_thread;
    std::vector<at::Tensor> part;
    for (const at::Tensor& input : inputs) {
      part.push_back(input.narrow(0, first, samples));
    }
    return run_whole(part, {samples, sizes.sequence}, nullptr);
  };
  std::vector<std::vector<at::Tensor>> results(parts.count);
  std::atomic<int64_t> next = 0;
  at::parallel_for(0, threads, 1, [&](int64_t /*begin*/, int64_t /*end*/) {
    for (int64_t part = next++; part < parts.count; part = next++) {
      results[part] = run_part(part * parts.samples, parts.samples);
    }
  });
  if (const int64_t done = parts.count * parts.samples; done < sizes.batch) {
    results.push_back(run_part(done, sizes.batch - done));
  }
  std::vector<at::Tensor> outputs;
  for (size_t output = 0; output < program_.outputs.size(); ++output) {
    std::vector<at::Tensor> pieces;
    std::ranges::for_each(results, [&](const auto& result) { pieces.push_back(result[output]); });
    outputs.push_back(at::cat(pieces).contiguous());
  }
  return outputs;
}

std::vector<at::Tensor> Executor::run_whole(std::span<const at::Tensor> inputs, Sizes sizes,
                                            const Observer& observer) const {
  // After an error it is dropped, with whatever it holds.
  std::unique_ptr<Run> state = take_run();
  Run& run = *state;
  run.sizes = sizes;
  {
    const c10::InferenceMode unrecorded;
    for (size_t i = 0; i < inputs.size(); ++i) {
      run[program_.inputs[i].value] = inputs[i].resolve_neg();
    }
    for (size_t index = 0; index < tasks_.size(); ++index) {
      const Task& task = tasks_[index];
      task.run(run);
      if (observer) {
        observer(task.step->result(), run[task.step->result()]);
      }
      std::ranges::for_each(last_reads_[index], [&](ValueId value) { run[value].reset(); });
    }
  }
  std::vector<at::Tensor> outputs;
  for (const Terminal& output : program_.outputs) {
    outputs.push_back(run[output.value].clone(at::MemoryFormat::Contiguous));
  }
  for (const auto* terminals : {&program_.inputs, &program_.outputs}) {
    std::ranges::for_each(
        *terminals, [&](ValueId value) { run[value] = constants_[value]; }, &Terminal::value);
  }
  const std::scoped_lock lock(mutex_);
  idle_.push_back(std::move(state));
  return outputs;
}

}  // namespace netfold::detail::flat
