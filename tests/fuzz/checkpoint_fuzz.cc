// The input's first two bytes pick a checkpoint and one entry of its metadata, which the rest
// replaces. One more entry stands for the shapes and dtypes of the tensors.
#include <netfold/compression/checkpoint/checkpoint.h>
#include <netfold/compression/checkpoint/safetensors.h>
#include <netfold/compression/compress.h>
#include <netfold/compression/folding/fold_batch_norm.h>
#include <netfold/compression/pruning/shrink.h>
#include <netfold/compression/strip.h>
#include <netfold/runtime/detail/recorder.h>

#include "fuzz/samples.h"
#include "fuzz/target.h"

namespace netfold::fuzz {
namespace {

using nlohmann::json;

const std::vector<std::string> kEntries = {"netfold.hooks", "netfold.algorithms",
                                           "tensors",       "netfold.graph",
                                           "netfold.model", "netfold.network"};

const std::vector<TensorFile>& checkpoints() {
  static const std::vector<TensorFile> files = [] {
    std::vector<TensorFile> made;
    const auto add = [&](const Network& net) {
      save(net, scratch_file());
      made.push_back(read_safetensors(scratch_file()));
    };
    for (const std::string& config : sample_configs()) {
      auto net = sample_network();
      if (made.empty()) {
        fold_batch_norm(net);
      }
      compress(net, Config::parse(config), std::vector{sample_input()});
      add(net);
      if (config.contains("pruning_init")) {
        add(shrink(net));
      }
    }
    return made;
  }();
  return files;
}

std::string describe_tensors(const TensorFile& file) {
  json described;
  for (const auto& [key, tensor] : file.tensors) {
    described[key] = {{"dtype", detail::dtype_name(tensor.scalar_type())},
                      {"shape", tensor.sizes().vec()}};
  }
  return described.dump();
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> inputs;
  std::set<std::string> seen;
  for (char base = 0; base < std::ssize(checkpoints()); ++base) {
    const TensorFile& file = checkpoints()[base];
    for (char entry = 0; entry < std::ssize(kEntries); ++entry) {
      const std::string& key = kEntries[entry];
      const std::string text = key == "tensors" ? describe_tensors(file) : file.metadata.at(key);
      if (seen.insert(text).second) {
        inputs.push_back(std::string{base, entry} + text);
      }
    }
  }
  return inputs;
}

void consume(std::string_view input) {
  if (input.size() < 2) {
    return;
  }
  TensorFile file = checkpoints()[static_cast<uint8_t>(input[0]) % checkpoints().size()];
  const std::string& entry = kEntries[static_cast<uint8_t>(input[1]) % kEntries.size()];
  if (entry == "tensors") {
    const json described = json::parse(input.substr(2), nullptr, false);
    for (auto& [key, tensor] : file.tensors) {
      tensor = described.contains(key) ? as_described(tensor, described[key]) : tensor;
    }
  } else {
    file.metadata[entry] = input.substr(2);
  }
  write_safetensors(scratch_file(), file);

  const auto loaded = load(std::make_shared<Sample>(), scratch_file());
  run_loaded([&] {
    exercise(loaded.net, loaded.controller);
    strip(loaded.net);
  });
}

}  // namespace netfold::fuzz
