#pragma once

#include <ATen/core/Tensor.h>

namespace netfold::detail {

/// The first and second moments of a layer's inputs, in float32 on the CPU. Its size does not
/// depend on how many it has seen.
class InputMoments {
 public:
  /// Products are kept between the inputs of each run of `width`, the last of which may be short.
  InputMoments(int64_t inputs, int64_t width);

  /// The last axis of `x` holds the inputs.
  void add(const at::Tensor& x);
  /// Call it after the last `add`, and before what follows.
  void finish();

  /// How many vectors it has seen.
  int64_t count() const { return count_; }
  const at::Tensor& mean() const { return sums_; }
  /// The mean products, [runs, width, width], padded with zeros.
  const at::Tensor& products() const { return products_; }
  /// Their diagonal.
  at::Tensor squares() const;

 private:
  void flush();

  int64_t count_ = 0;
  at::Tensor sums_;
  at::Tensor products_;
  /// Small batches wait, since each update passes over all the products.
  std::vector<at::Tensor> waiting_;
  int64_t waiting_rows_ = 0;
};

}  // namespace netfold::detail
