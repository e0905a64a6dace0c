// The input is a whole file or, if it starts with a brace, a header that gets its length and data.
#include <netfold/compression/checkpoint/safetensors.h>

#include "fuzz/samples.h"
#include "fuzz/target.h"

namespace netfold::fuzz {
namespace {

constexpr size_t kDataBytes = 28;

std::string file_with_header(std::string_view header) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + std::string(header) +
         std::string(kDataBytes, '\1');
}

}  // namespace

std::vector<std::string> seeds() {
  const std::string header = R"({"__metadata__": {"format": "pt"},
      "a": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]},
      "b": {"dtype": "BF16", "shape": [], "data_offsets": [24, 26]},
      "c": {"dtype": "BOOL", "shape": [2], "data_offsets": [26, 28]},
      "d": {"dtype": "I64", "shape": [0, 5], "data_offsets": [28, 28]}})";
  return {header, file_with_header(header)};
}

void consume(std::string_view input) {
  const std::string bytes = input.starts_with('{') ? file_with_header(input) : std::string(input);
  const TensorFile file = read_safetensors(scratch_file_with(bytes));
  size_t total = 0;
  for (const auto& [name, tensor] : file.tensors) {
    total += tensor.nbytes();
  }
  expect(total <= bytes.size(), "tensors take no more memory than their file");

  write_safetensors(scratch_file(), file);
  const TensorFile again = read_safetensors(scratch_file());
  expect(again.metadata == file.metadata && again.tensors.size() == file.tensors.size(),
         "what was read can be written and read again");
}

}  // namespace netfold::fuzz
