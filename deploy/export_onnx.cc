#include <netfold/compression/capture/detail/interpreter.h>
#include <netfold/compression/checkpoint/detail/file.h>
#include <netfold/deploy/detail/capture/capture.h>
#include <netfold/deploy/detail/onnx/converters.h>
#include <netfold/deploy/detail/passes/fused_layer.h>
#include <netfold/deploy/detail/passes/passes.h>
#include <netfold/deploy/export_onnx.h>

namespace netfold {
namespace {

using namespace detail::flat;

constexpr const char* kFunction = "export_onnx";

/// Moves the larger weights to `file`, each at the start of a page so that it can be mapped.
void move_weights(OnnxModel& model, detail::AtomicFile& file) {
  constexpr uint64_t kPage = 4096;
  const std::string zeros(kPage, '\0');
  uint64_t offset = 0;
  for (OnnxWeight& weight : model.weights) {
    if (weight.bytes.size() >= kPage) {
      const uint64_t gap = -offset % kPage;
      file.write(zeros.data(), gap);
      file.write(weight.bytes.data(), weight.bytes.size());
      weight.offset = offset + gap;
      offset += gap + weight.bytes.size();
    }
  }
}

}  // namespace

void export_onnx(const Network& net, const Example& example, const std::filesystem::path& path,
                 const ExportOptions& options) {
  require_onnx();
  detail::AtomicFile file(path, kFunction);
  const PlainExecution plain;
  FlatProgram program = capture(net, example, options.axes, kFunction).program;
  simplify(program, Packed::kKeep);
  std::optional<Builder> builder;
  OnnxModel model;
  try {
    converters().convert(builder.emplace(program));
    for (const Layer& layer : find_layers(program, builder->wiring)) {
      builder->rename(layer.result(), layer.name);
    }
    model = builder->finish();
  } catch (const c10::Error& error) {
    throw Error(kFunction, std::string(error.what_without_backtrace()) + ".");
  }
  uint64_t weight_bytes = 0;
  for (const OnnxWeight& weight : model.weights) {
    weight_bytes += weight.bytes.size();
  }
  std::optional<detail::AtomicFile> data_file;
  if (weight_bytes > options.external_data_above) {
    model.data_file = path.filename().string() + ".data";
    move_weights(model, data_file.emplace(path.parent_path() / model.data_file, kFunction));
  }
  const std::string bytes = serialize(model);
  file.write(bytes.data(), bytes.size());
  if (data_file) {
    data_file->commit();
  }
  file.commit();
}

}  // namespace netfold
