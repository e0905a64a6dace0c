// libFuzzer's entry points, for any one target.
#include <netfold/graph/error.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "fuzz/json_mutator.h"
#include "fuzz/target.h"

namespace {

using netfold::fuzz::JsonMutator;

JsonMutator& mutator() {
  static JsonMutator instance;
  return instance;
}

std::string_view as_text(const uint8_t* data, size_t size) {
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

/// Writes the seeds into the folder that NETFOLD_FUZZ_CORPUS names.
int LLVMFuzzerInitialize(int* /*argc*/, char*** /*argv*/) {
  const char* corpus = std::getenv("NETFOLD_FUZZ_CORPUS");
  int count = 0;
  for (const std::string& seed : netfold::fuzz::seeds()) {
    mutator().learn(seed);
    if (corpus != nullptr) {
      const std::string name = "seed-" + std::to_string(count++);
      std::ofstream(std::filesystem::path(corpus) / name, std::ios::binary) << seed;
    }
  }
  return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  // Changed bytes mostly give syntax errors, so they get one turn in eight where there is JSON.
  const auto mutant = seed % 8 == 0 ? std::nullopt : mutator().mutate(as_text(data, size), seed);
  if (!mutant || mutant->size() > max_size) {
    return LLVMFuzzerMutate(data, size, max_size);
  }
  std::ranges::copy(*mutant, data);
  return mutant->size();
}

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  try {
    netfold::fuzz::consume(as_text(data, size));
  } catch (const netfold::Error&) {
    // A refusal is a right answer.
  }
  return 0;
}
}
// NOLINTEND(readability-identifier-naming)
