#pragma once

#include <netfold/deploy/dynamic_axes.h>
#include <netfold/runtime/network.h>

#include <filesystem>

namespace netfold {

namespace detail::flat {
class Executor;
}

/// An input or an output of a program.
struct TensorSignature {
  std::string name;
  at::ScalarType dtype = at::kFloat;
  /// Each size as text: "3", "batch" or "sequence".
  std::vector<std::string> shape;
};

/// A call that a program computes in floating point.
struct FloatOperator {
  std::string address;
  std::string op;
  std::string reason;
};

/// A network frozen for inference on the CPU: its quantized layers run in integers. It owns its
/// weights and needs neither the model nor its code. A cheap handle, which any number of threads
/// may run at once.
class Program {
 public:
  explicit Program(std::shared_ptr<const detail::flat::Executor> executor)
      : executor_(std::move(executor)) {}

  /// Takes and gives the model's tensors, in the order of inputs() and outputs(). An input of
  /// another dtype, or of another size where that is fixed, is an Error.
  std::vector<at::Tensor> run(const std::vector<at::Tensor>& inputs) const;
  /// The first output.
  template <std::convertible_to<at::Tensor>... Tensors>
  at::Tensor operator()(const Tensors&... inputs) const {
    return run({at::Tensor(inputs)...})[0];
  }

  std::vector<TensorSignature> inputs() const;
  std::vector<TensorSignature> outputs() const;
  /// In the order in which they first run.
  std::vector<FloatOperator> float_operators() const;

  /// Writes one safetensors file. If that fails, an earlier file at `path` stays as it was.
  void save(const std::filesystem::path& path) const;

  /// For front ends.
  const detail::flat::Executor& executor() const { return *executor_; }

 private:
  std::shared_ptr<const detail::flat::Executor> executor_;
};

/// Captures the network's eval-mode forward with all its hooks, by running it on the example and at
/// a few other sizes. What one flat program cannot stand for, such as a branch on a tensor's value,
/// is an Error that names the call. The network and the model stay as they are.
Program freeze(const Network& net, const Example& example, const DynamicAxes& axes = {});

/// Reads what Program::save wrote. A damaged file, a newer format, or an operator that is not a
/// pure tensor operator of the operator table, is an Error.
Program load_program(const std::filesystem::path& path);

}  // namespace netfold
