#pragma once

#include <netfold/compression/exact_hook.h>
#include <netfold/compression/quantization/kernels/fake_quantize.h>

#include <vector>

namespace netfold {

/// The values that a quantizer covers: one pair for the whole tensor, or one for each channel.
struct Range {
  std::vector<float> min;
  std::vector<float> max;
};

/// How a tensor is rounded.
struct QuantizerSpec {
  int bits = 8;
  /// The zero point is 0. Otherwise it is learned.
  bool symmetric = true;
  /// Unset: signed for a symmetric range that has negative values, and otherwise unsigned.
  std::optional<bool> is_signed = std::nullopt;
  /// Leaves out the lowest signed integer, so that the grid is the same on both sides.
  bool narrow = false;
  /// The dimension whose slices each have a range; negative counts from the end.
  std::optional<int64_t> axis = std::nullopt;

  bool operator==(const QuantizerSpec&) const = default;
};

/// Rounds a tensor as an integer runtime would. Its parameters are `range`, which is the step times
/// 2^(bits - 1), and for an asymmetric one `zero_point`. Both learn as in LSQ.
class Quantizer : public ExactHook {
 public:
  /// The range is widened to hold zero.
  Quantizer(const QuantizerSpec& spec, const Range& range, at::Device device = at::kCPU);

  at::Tensor forward(const at::Tensor& tensor) override {
    return fake_quantize(tensor, range_, zero_point_, grid_);
  }
  HookEffect effect() const override { return {1, bits_}; }
  std::shared_ptr<Hook> copy() const override;

  int bits() const { return bits_; }
  const Grid& grid() const { return grid_; }
  /// The step and the zero point that are in use, as ONNX's QuantizeLinear takes them.
  at::Tensor scale() const;
  at::Tensor zero_point() const;

 private:
  Quantizer(int bits, const Grid& grid, const at::Tensor& range, const at::Tensor& zero_point);
  void own(const at::Tensor& range, const at::Tensor& zero_point);

  int bits_;
  Grid grid_;
  at::Tensor range_;
  at::Tensor zero_point_;
};

}  // namespace netfold
