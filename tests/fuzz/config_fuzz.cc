#include <netfold/compression/compress.h>

#include "fuzz/samples.h"
#include "fuzz/target.h"

namespace netfold::fuzz {
namespace {

/// A valid configuration can ask for hours of work, and for files in any folder.
bool asks_too_much(const ConfigSection& algorithm) {
  for (const char* key : {"reconstruction", "accuracy_aware"}) {
    if (algorithm.has_object(key) && algorithm.child(key).child("cache").has("directory")) {
      return true;
    }
  }
  if (!algorithm.has_object("reconstruction")) {
    return algorithm.boolean("reconstruction", false);
  }
  const ConfigSection reconstruction = algorithm.child("reconstruction");
  return reconstruction.has("resume_directory") || reconstruction.integer("iterations", 1000) > 8;
}

}  // namespace

std::vector<std::string> seeds() {
  std::vector<std::string> texts = sample_configs();
  texts.emplace_back(R"({"target_device": "CPU", "ignored_scopes": "{re}cel+", "input_info": [
      {"sample_size": [1, 5], "type": "long", "filler": "zeros", "keyword": "ids"}]})");
  texts.emplace_back("\xEF\xBB\xBF// größe\r\n{/* a */ \"epochs\": [1e2, \"\\ud83d\\ude00\"]}\r\n");
  return texts;
}

void consume(std::string_view input) {
  const Config config = Config::parse(input);
  if (std::ranges::any_of(config.algorithms(), asks_too_much)) {
    return;
  }
  auto net = sample_network();
  exercise(net, compress(net, config, std::vector{sample_input()}));
}

}  // namespace netfold::fuzz
