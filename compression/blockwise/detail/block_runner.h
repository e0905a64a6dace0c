#pragma once

#include <netfold/compression/blockwise/detail/tensor_cache.h>
#include <netfold/runtime/network.h>

namespace netfold::detail {

/// Runs the blocks of a network one at a time, each from the cached results of those before it.
/// It runs the captured program, so the model's own code is called only to capture that.
///
/// The caller chooses **open** hooks, which are installed in the network and keep the shape and
/// dtype of their tensors. Wherever one of them would run, a StandIn is called in its place. All
/// other hooks act as they did when the program was captured.
class BlockRunner {
 public:
  /// Gives what takes the place of `tensor`. Its operators are not traced.
  using StandIn = c10::function_ref<at::Tensor(Hook& hook, const at::Tensor& tensor)>;
  /// What one block reads of the blocks before it and of the model's inputs, for one batch.
  using Tensors = std::vector<at::Tensor>;
  /// All that `block` and the later ones need, for every batch. Copies share their tensors.
  struct Stream {
    size_t block = 0;
    std::vector<std::map<int32_t, CachedTensor>> batches;
  };

  /// Reads `data` once, until it has `samples`; each of its items is a batch. Throws an Error for
  /// data that is missing, empty or not finite, and for a model that cannot be captured.
  BlockRunner(const Network& net, std::span<const std::shared_ptr<Hook>> open, const Data& data,
              int64_t samples, const CacheOptions& cache);
  BlockRunner(const BlockRunner&) = delete;
  BlockRunner& operator=(const BlockRunner&) = delete;
  ~BlockRunner();

  const std::vector<Block>& blocks() const;
  size_t batches() const;
  int64_t samples_in(size_t batch) const;
  /// The open hooks that some batch reaches in this block, each once, in running order.
  const std::vector<Hook*>& hooks_in(size_t block) const;

  /// The stream in front of the first block.
  Stream start() const;
  /// Runs the stream's block on one batch, only as far as the last of `hooks` that it reaches.
  void observe(const Stream& stream, size_t batch, std::span<Hook* const> hooks,
               StandIn stand_in) const;
  /// Runs the stream's block on every batch, and gives the stream in front of the next. A stream
  /// that is moved in frees its tensors as it goes.
  Stream advance(Stream stream, StandIn stand_in) const;

  Tensors inputs(const Stream& stream, size_t batch) const;
  /// Runs a block on such inputs, and gives the floating-point tensors that later blocks read, or
  /// else the model's outputs. Gradients flow if they are enabled.
  Tensors run(size_t block, size_t batch, const Tensors& inputs, StandIn stand_in) const;
  /// For more tensors under the same budget.
  TensorCache& cache() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace netfold::detail
