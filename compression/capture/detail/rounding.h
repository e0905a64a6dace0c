#pragma once

#include <netfold/compression/capture/detail/flat_program.h>

namespace netfold::detail::flat {

/// The two operators that a flat program has beside LibTorch's. Their arithmetic is ONNX's.
inline constexpr const char* kQuantize = "netfold::quantize";
inline constexpr const char* kDequantize = "netfold::dequantize";

/// The arguments of those steps, after the tensor.
struct Rounding {
  /// Reads either step. Throws if the arguments do not suit each other or the tensor.
  static Rounding of(const FlatProgram& program, const Step& step);

  /// Steps that use it.
  Step quantize(ValueId floats, std::string address) const;
  Step dequantize(ValueId integers, std::string address) const;

  /// The same, with the whole range of its integer type.
  Rounding unclamped() const;
  /// An integer means the same number in both.
  bool same_grid(const Rounding& other) const;
  /// One scale, and unsigned bytes: how activations are kept.
  bool is_plain() const { return !axis && zero_point.scalar_type() == at::kByte; }
  /// For a single scale.
  float step() const { return scale.item<float>(); }
  int32_t zero() const { return zero_point.item<int32_t>(); }

  /// Constants without dimensions, or with one entry for each slice along `axis`. The zero point
  /// has the type of the integers.
  ValueId scale_id;
  ValueId zero_point_id;
  at::Tensor scale;
  at::Tensor zero_point;
  std::optional<int64_t> axis;
  int64_t low = 0;
  int64_t high = 255;
};

/// Adds the constants, for the whole range of the zero point's type.
Rounding add_rounding(FlatProgram& program, const at::Tensor& scale, const at::Tensor& zero_point,
                      std::optional<int64_t> axis);

/// `values`, one for each slice along `axis`, shaped to broadcast against `rank` dimensions.
at::Tensor along(const at::Tensor& values, std::optional<int64_t> axis, int64_t rank);

}  // namespace netfold::detail::flat
