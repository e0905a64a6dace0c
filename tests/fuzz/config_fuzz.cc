#include <netfold/compression/compress.h>

#include "fuzz/samples.h"
#include "fuzz/target.h"

namespace netfold::fuzz {

std::vector<std::string> seeds() {
  std::vector<std::string> texts = sample_configs();
  texts.emplace_back(R"({"target_device": "CPU", "ignored_scopes": "{re}cel+", "input_info": [
      {"sample_size": [1, 5], "type": "long", "filler": "zeros", "keyword": "ids"}]})");
  texts.emplace_back("\xEF\xBB\xBF// größe\r\n{/* a */ \"epochs\": [1e2, \"\\ud83d\\ude00\"]}\r\n");
  return texts;
}

void consume(std::string_view input) {
  const Config config = Config::parse(input);
  auto net = sample_network();
  exercise(net, compress(net, config, std::vector{sample_input()}));
}

}  // namespace netfold::fuzz
