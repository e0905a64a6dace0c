#pragma once

#include <netfold/deploy/program.h>

namespace netfold {

/// How closely one tensor of a deployed model follows the simulation.
struct LayerMatch {
  /// A convolution's or linear layer's address, with "#1" and so on in later passes of a loop; or
  /// the name of an output.
  std::string name;
  /// Signal to noise in decibels, the error of earlier layers included. Infinite if they are equal,
  /// and minus infinity if the shapes differ or a value is not finite on one side only.
  double snr_db = 0;
};

struct Comparison {
  /// The layers in the order in which they run, and then the outputs.
  std::vector<LayerMatch> layers;
  /// The name of the first that is below the threshold.
  std::optional<std::string> first_divergence;
};

struct CompareOptions {
  /// Integer arithmetic tips a few roundings the other way, and that spreads. So deep layers of a
  /// correct deployment differ by up to as much as quantization itself changed them.
  double min_snr_db = 15;
};

/// Runs the network and the program on the example, and compares them layer by layer.
Comparison compare(const Network& net, const Example& example, const Program& program,
                   const CompareOptions& options = {});

/// Runs a deployed model on the inputs, and returns those of the named tensors that it has.
using Runner = std::function<std::map<std::string, at::Tensor>(
    const std::map<std::string, at::Tensor>& inputs, const std::vector<std::string>& names)>;

/// The same for another runtime. The tensors of an ONNX file from export_onnx have these names.
Comparison compare(const Network& net, const Example& example, const Runner& runner,
                   const CompareOptions& options = {});

}  // namespace netfold
