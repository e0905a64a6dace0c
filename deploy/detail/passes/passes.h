#pragma once

#include <netfold/compression/capture/detail/flat_program.h>

namespace netfold::detail::flat {

/// What becomes of packed weights.
enum class Packed : uint8_t { kKeep, kUnpack };

/// Runs the passes below in a fitting order. Each keeps the program's results, but for the rounding
/// of floats.
void simplify(FlatProgram& program, Packed packed = Packed::kUnpack);

// tidy.cc

/// Drops reshapes and copies that change nothing.
void drop_identities(FlatProgram& program);
/// Keeps one of equal constants, and one of steps that repeat each other.
void merge_repeats(FlatProgram& program);
/// Computes what depends on no input and no dynamic size. Quantized constants stay integers.
void fold_constants(FlatProgram& program, Packed packed);

// layers.cc

/// Spells each convolution `convolution` and each product with a weight `linear`, and cancels the
/// smoothing factors on their two sides.
void respell_layers(FlatProgram& program);
/// Moves batch norms, and other constant factors and terms, into the layer or layer norm before.
void fold_into_layers(FlatProgram& program);

// quantizers.cc

/// Moves each quantizer up to where its tensor is computed: past reshapes, concatenations and max
/// pools, which then work on integers, and past ReLUs, which become its limits.
void hoist_quantizers(FlatProgram& program);
/// Looks rows up in a quantized table before they are dequantized.
void look_up_integers(FlatProgram& program);

}  // namespace netfold::detail::flat
