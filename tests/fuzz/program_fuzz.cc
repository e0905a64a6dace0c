// The input's first byte picks a program file, and the rest replaces its description. The tensors
// follow that description, so that it is not refused for them.
#include <netfold/compression/checkpoint/safetensors.h>
#include <netfold/compression/compress.h>
#include <netfold/deploy/program.h>

#include "fuzz/samples.h"
#include "fuzz/target.h"

namespace netfold::fuzz {
namespace {

using nlohmann::json;

constexpr const char* kEntry = "netfold.program";

const std::vector<TensorFile>& programs() {
  static const std::vector<TensorFile> files = [] {
    std::vector<TensorFile> made;
    for (const std::string& config : sample_configs()) {
      if (made.size() == 1 || config.contains("quantization")) {
        auto net = sample_network();
        compress(net, Config::parse(config), std::vector{sample_input()});
        freeze(net, sample_input()).save(scratch_file());
        made.push_back(read_safetensors(scratch_file()));
      }
    }
    return made;
  }();
  return files;
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> inputs;
  for (const TensorFile& file : programs()) {
    inputs.push_back(static_cast<char>(inputs.size()) + file.metadata.at(kEntry));
  }
  return inputs;
}

void consume(std::string_view input) {
  if (input.empty()) {
    return;
  }
  TensorFile file = programs()[static_cast<uint8_t>(input[0]) % programs().size()];
  file.metadata[kEntry] = input.substr(1);
  const json root = json::parse(input.substr(1), nullptr, false);
  if (root.contains("values") && root["values"].is_array()) {
    for (auto& [key, tensor] : file.tensors) {
      const size_t index = std::stoul(key);
      tensor = index < root["values"].size() ? as_described(tensor, root["values"][index]) : tensor;
    }
  }
  write_safetensors(scratch_file(), file);

  const Program program = load_program(scratch_file());
  program.outputs();
  program.float_operators();
  run_loaded([&] {
    program(sample_input());
    program(sample_input().repeat({3, 1, 1, 1}));
  });
}

}  // namespace netfold::fuzz
