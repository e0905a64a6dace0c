#pragma once

#include <netfold/compression/capture/detail/interpreter.h>
#include <netfold/deploy/detail/integer/batch_split.h>
#include <netfold/deploy/detail/integer/lowering.h>

#include <mutex>

namespace netfold::detail::flat {

/// A simplified program with its kernels. Any number of threads may run it at once.
class Executor {
 public:
  explicit Executor(FlatProgram program);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;

  /// The outputs are contiguous and share memory with nothing. The observer must copy what it
  /// keeps.
  std::vector<at::Tensor> run(std::span<const at::Tensor> inputs,
                              const Observer& observer = nullptr) const;

  const FlatProgram& program() const { return program_; }
  const std::vector<Task>& tasks() const { return tasks_; }

 private:
  std::unique_ptr<Run> take_run() const;
  std::vector<at::Tensor> run_whole(std::span<const at::Tensor> inputs, Sizes sizes,
                                    const Observer& observer) const;

  FlatProgram program_;
  BatchSplit split_;
  std::vector<Task> tasks_;
  /// For each task, the values that no later one reads.
  std::vector<std::vector<ValueId>> last_reads_;

  mutable std::mutex mutex_;
  /// The constants, and from the first run on what is computed from them alone.
  mutable Run constants_;
  /// The tasks that compute those, until then. Loading a file thus runs none of its operators.
  mutable std::vector<Task> constant_tasks_;
  mutable std::vector<std::unique_ptr<Run>> idle_;
};

}  // namespace netfold::detail::flat
