#pragma once

#include <netfold/compression/capture/detail/rounding.h>

namespace netfold::detail::flat {

/// Operators that only pick or move the values of their first argument, and so work on integers.
inline constexpr std::string_view kMoves =
    "reshape permute slice select cat max_pool2d upsample_nearest2d pixel_shuffle channel_shuffle";
/// Operators that limit values.
inline constexpr std::string_view kClips = "relu relu6 hardtanh clamp clip clamp_min clamp_max";

/// The limits of one of kClips, if they are plain numbers in order.
std::optional<std::pair<double, double>> bounds_of(const Step& step);

/// A convolution or a linear, with the steps after it that an integer runtime fuses into it.
struct Layer {
  Layer(const Wiring& wiring, const Step& product);

  /// The first value after it that a runtime keeps.
  ValueId result() const;

  const Step* product;
  /// Either may be null.
  const Step* activation = nullptr;
  const Step* quantize = nullptr;
  /// Its address, with "#1", "#2" and so on in the later passes of a loop.
  std::string name;
};

/// The layers of a simplified program, in order.
std::vector<Layer> find_layers(const FlatProgram& program, const Wiring& wiring);

}  // namespace netfold::detail::flat
