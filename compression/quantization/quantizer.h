#pragma once

#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/exact_hook.h>
#include <netfold/compression/quantization/kernels/fake_quantize.h>

#include <vector>

namespace netfold {

/// The values that a quantizer covers: one pair for the whole tensor, or one for each channel.
struct Range {
  std::vector<float> min;
  std::vector<float> max;

  bool has_negative() const {
    return std::ranges::any_of(min, [](float value) { return value < 0; });
  }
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

/// The integers and their step for one range.
struct Levels {
  /// `negative` says whether any channel of the tensor has negative values.
  Levels(const QuantizerSpec& spec, bool negative, double min, double max);

  double lowest() const { return (low - zero_point) * step; }
  double highest() const { return (high - zero_point) * step; }

  int32_t low;
  int32_t high;
  double step;
  double zero_point;
};

/// Rounds a tensor as an integer runtime would. Its parameters are `range`, which is the step times
/// 2^(bits - 1), and for an asymmetric one `zero_point`. Both learn as in LSQ.
///
/// Whatever calibration data decides lies in its parameters and buffers, and the spec alone says
/// which those are, so that a state can be loaded into a quantizer that saw other data.
class Quantizer : public ExactHook, public Savable {
 public:
  /// The range is widened to hold zero. With `smoothing`, it is that of the tensor divided by those
  /// factors: see Grid::smoothing.
  Quantizer(const QuantizerSpec& spec, const Range& range, at::Device device = at::kCPU,
            const at::Tensor& smoothing = {});
  static std::shared_ptr<Hook> restore(const Restored& saved);

  at::Tensor forward(const at::Tensor& tensor) override {
    return fake_quantize(tensor, range_, offset_.defined() ? offset_ : zero_point_, grid_);
  }
  HookEffect effect() const override { return {1, bits_}; }
  std::shared_ptr<Hook> copy() const override;
  Saved saved() const override;

  int bits() const { return bits_; }
  Grid grid() const;
  /// The step and the zero point that are in use, as ONNX's QuantizeLinear takes them.
  at::Tensor scale() const;
  at::Tensor zero_point() const;
  /// The factors f of forward(x) = round(x / f) * f, which broadcast against x. Undefined if there
  /// are none, or if all are 1.
  at::Tensor smoothing() const;

 private:
  Quantizer(int bits, const Grid& grid, const at::Tensor& range, const at::Tensor& zero_point,
            const at::Tensor& offset);
  void own(const at::Tensor& range, const at::Tensor& zero_point, const at::Tensor& offset);

  int bits_;
  Grid grid_;
  at::Tensor range_;
  at::Tensor zero_point_;
  /// Where the data decides whether it is signed, `grid_` is unsigned, and this buffer is the level
  /// that stands for zero.
  at::Tensor offset_;
};

}  // namespace netfold
