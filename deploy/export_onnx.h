#pragma once

#include <netfold/deploy/dynamic_axes.h>
#include <netfold/runtime/network.h>

#include <filesystem>

namespace netfold {

struct ExportOptions {
  DynamicAxes axes = {};
  /// If the weights take more bytes than this, they go into a second file, `path` + ".data". An
  /// ONNX file holds at most 2 GiB.
  uint64_t external_data_above = 2'000'000'000;
};

/// Writes the network's eval-mode forward, with all its hooks, as a standard ONNX file of opset 17,
/// or of opset 21 if it has packed weights.
/// Quantizers become QuantizeLinear and DequantizeLinear, and quantized weights are stored as
/// integers. An operator that has no ONNX form, or a branch on a tensor's value, is an Error that
/// names the call; an earlier file at `path` then stays as it was, and no new one is left.
void export_onnx(const Network& net, const Example& example, const std::filesystem::path& path,
                 const ExportOptions& options = {});

}  // namespace netfold
