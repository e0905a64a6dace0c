#pragma once

#include <netfold/deploy/detail/external/integer_convolution.h>
#include <netfold/deploy/detail/integer/kernels.h>
#include <netfold/deploy/detail/passes/fused_layer.h>

#include <mutex>

namespace netfold::detail::flat {

ByteGrid byte_grid(const Rounding& rounding);

/// A layer's weights as signed bytes without a zero point. Where they would not fit those, or their
/// products would saturate, each is split into parts that multiply copies of its input channel.
struct LayerWeights {
  /// `integers` is [outputs, inputs of a group, kernel...].
  LayerWeights(const at::Tensor& integers, const Rounding& rounding, int64_t groups,
               std::shared_ptr<HugePages> pages);

  int64_t copies = 1;
  /// The channels that the kernel reads, copies and unused ones included.
  int64_t channels = 0;
  /// The sum of each output channel's weights.
  at::Tensor sums;
  std::unique_ptr<PackedWeights> packed;
};

/// A convolution or a linear layer on bytes, with its activation and its output's rounding.
/// Thread-safe.
class IntegerLayer {
 public:
  /// The weights of a program's layers.
  struct SharedWeights {
    /// By their dequantized value and groups.
    std::map<std::pair<ValueId, int64_t>, std::shared_ptr<LayerWeights>> known;
    std::shared_ptr<HugePages> pages = std::make_shared<HugePages>();
  };

  /// Why the layer cannot be one; empty if it can.
  static std::string obstacle(const FlatProgram& program, const Wiring& wiring, const Layer& layer);

  IntegerLayer(const FlatProgram& program, const Wiring& wiring, const Layer& layer,
               SharedWeights& shared);

  at::Tensor run(Workspace& workspace, const at::Tensor& bytes) const;

 private:
  using Kernel = std::shared_ptr<const IntegerConvolution>;

  void fold_grids(const FlatProgram& program, const Layer& layer, const Rounding& input,
                  const Rounding& weight);
  at::Tensor convolve(Workspace& workspace, const at::Tensor& images) const;
  Kernel kernel_for(at::IntArrayRef input, at::IntArrayRef output) const;

  bool is_linear_;
  int64_t input_channels_;
  std::vector<int64_t> kernel_size_;
  std::shared_ptr<LayerWeights> weights_;
  Arrangement arrangement_;
  at::Tensor scales_;
  at::Tensor bias_;
  IntegerConvolution::Options options_;

  mutable std::mutex mutex_;
  /// By the input's sizes and the number of threads; the most recently used is the last.
  mutable std::vector<std::pair<at::DimVector, Kernel>> kernels_;
};

}  // namespace netfold::detail::flat
