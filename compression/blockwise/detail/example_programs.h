#pragma once

#include <netfold/compression/capture/detail/recording.h>

namespace netfold::detail::flat {

/// Finds the program that a network runs on each of many examples. The model is called only for an
/// example that differs from all before it in its shapes, its other arguments, or a tensor that the
/// model branches on.
class ExamplePrograms {
 public:
  struct Match {
    /// Its place in `programs`.
    size_t program = 0;
    std::vector<at::Tensor> inputs;
  };

  ExamplePrograms(const Network& net, std::span<const std::shared_ptr<Hook>> open)
      : net_(net.fork()), open_(open) {}

  Match match(const Example& example);
  /// It has recorded the examples' paths.
  const Network& net() const { return net_; }
  std::deque<FlatProgram>& programs() { return programs_; }

 private:
  struct Known {
    size_t program = 0;
    /// The places among the example's tensors of the program's inputs, and of its pinned ones.
    std::vector<size_t> inputs;
    std::vector<size_t> pinned;
    size_t digest = 0;
  };

  Known learn(const Example& example, std::span<const at::Tensor> tensors,
              std::span<const Known> alike);

  Network net_;
  std::span<const std::shared_ptr<Hook>> open_;
  std::deque<FlatProgram> programs_;
  std::map<std::string, std::vector<Known>> by_signature_;
};

/// A hash of the tensor's bytes, mixed into `seed`. It is the same in every run.
size_t digest(const at::Tensor& tensor, size_t seed);

}  // namespace netfold::detail::flat
