#pragma once

#include <netfold/compression/capture/detail/flat_program.h>

namespace netfold::detail::flat {

/// Decides when each thread should run the whole program on a few samples of a batch. Their tensors
/// then stay in that core's cache, and no thread waits for another after each layer.
class BatchSplit {
 public:
  explicit BatchSplit(const FlatProgram& program);

  /// `count` parts of `samples` each, from the start of the batch.
  struct Parts {
    int64_t count = 0;
    int64_t samples = 0;
  };
  /// None if samples may affect each other, or if reading the weights for each part would cost more
  /// than it saves.
  Parts plan(Sizes sizes, int64_t threads) const;

 private:
  /// Of the convolutions' and linear layers' results; empty if the batch cannot be split.
  std::vector<Dimensions> layer_shapes_;
  int64_t weight_bytes_ = 0;
};

}  // namespace netfold::detail::flat
