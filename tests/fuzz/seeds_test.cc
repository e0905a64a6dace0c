#include <gtest/gtest.h>

#include "fuzz/target.h"

namespace netfold::fuzz {
namespace {

// A seed that is refused would leave the fuzzer at the parser's door.
TEST(Seeds, AreAccepted) {
  const std::vector<std::string> inputs = seeds();
  ASSERT_FALSE(inputs.empty());
  for (const std::string& input : inputs) {
    SCOPED_TRACE(input.substr(0, 200));
    consume(input);
  }
}

}  // namespace
}  // namespace netfold::fuzz
