// The arithmetic of fake quantization and of its gradients, for the CPU's vectors and for a GPU's
// threads alike. It has no guard, and is included inside a namespace that declares:
//
//     Vector          one float, or several
//     splat           a Vector from a float
//     hn              Highway's operators on it
//     NETFOLD_INLINE  what a function needs to be compiled for that target

// Unlike Min and Max, these keep a NaN in `value` on every instruction set.
NETFOLD_INLINE Vector at_least(Vector value, Vector low) {
  return hn::IfThenElse(hn::Lt(value, low), low, value);
}

NETFOLD_INLINE Vector clamp(Vector value, Vector low, Vector high) {
  return hn::IfThenElse(hn::Gt(value, high), high, at_least(value, low));
}

NETFOLD_INLINE Vector used_scale(Vector given, const QuantizerView& quantizer) {
  return at_least(hn::Mul(hn::Abs(given), splat(quantizer.unit)), splat(quantizer.smallest_scale));
}

/// One end of the grid, as counted from the zero point.
NETFOLD_INLINE Vector end_level(float end, Vector zero_point, const QuantizerView& quantizer) {
  return hn::Sub(splat(end),
                 clamp(hn::Round(zero_point), splat(quantizer.low), splat(quantizer.high)));
}

NETFOLD_INLINE Vector quantized(Vector x, Vector step, Vector low, Vector high) {
  return hn::Mul(clamp(hn::Round(hn::Div(x, step)), low, high), step);
}

/// Returns the gradient of `x`, whose step is `scale` times `factor`. Adds to the gradient of the
/// scale, and to `clipped`, which times -scale is that of the zero point.
NETFOLD_INLINE Vector differentiated(Vector x, Vector output_grad, Vector scale, Vector factor,
                                     Vector low, Vector high, Vector& scale_grad, Vector& clipped) {
  const Vector grad = hn::Mul(output_grad, factor);
  const Vector ratio = hn::Div(x, hn::Mul(scale, factor));
  const Vector rounded = hn::Round(ratio);
  const Vector level = clamp(rounded, low, high);
  const auto inside = hn::Eq(level, rounded);
  scale_grad = hn::MulAdd(grad, hn::Sub(level, hn::IfThenElseZero(inside, ratio)), scale_grad);
  clipped = hn::Add(clipped, hn::IfThenZeroElse(inside, grad));
  return hn::IfThenElseZero(inside, output_grad);
}
