#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace netfold::cli {

enum class Format : uint8_t { kTable, kJson, kCsv, kDot, kPoints };

/// The command line. A path that was not given is empty.
struct Options {
  std::filesystem::path model;
  /// Shapes as they were typed, such as `1x16:long`.
  std::vector<std::string> inputs;
  std::filesystem::path config;
  /// The checkpoint to start from, and the one to write.
  std::filesystem::path load;
  std::filesystem::path save;
  std::vector<std::filesystem::path> data;
  /// 0 takes the leading size of the first input, or else 1.
  int64_t batch_size = 0;
  Format format = Format::kTable;
  /// The levels of modules in the cost table.
  int depth = 2;
  /// Where the report, the compressed TorchScript file and the ONNX file go.
  std::filesystem::path report;
  std::filesystem::path output;
  std::filesystem::path onnx;
  /// The ONNX file takes only the inputs' own batch size.
  bool fixed_batch = false;
  std::optional<int64_t> sequence_axis;
};

}  // namespace netfold::cli
