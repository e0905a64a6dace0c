#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netfold/compression/config/config.h>
#include <netfold/graph/error.h>
#include <unistd.h>

#include <fstream>

namespace netfold {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

template <typename... Parts>
auto fails_with(Parts... parts) {
  return ThrowsMessage<Error>(AllOf(HasSubstr(""), HasSubstr(parts)...));
}

auto parsing(std::string text) {
  return [text = std::move(text)] { Config::parse(text); };
}

/// The `params` of the second of two algorithms.
ConfigSection params(const std::string& members) {
  return Config::parse(R"({"compression": [{"algorithm": "a"}, {"algorithm": "b", "params": {)" +
                       members + "}}]}")
      .algorithms()[1]
      .child("params");
}

TEST(Config, ReadsTheTopLevelAndPassesOverTrainingKeys) {
  const Config config = Config::parse(
      "\xEF\xBB\xBF{\r\n"
      R"(// A comment.
      "epochs": 3, "optimizer": {"type": "SGD"}, /* Another. */
      "input_info": [{"sample_size": [1, 3, 8, 8]},
                     {"sample_size": [1, 5], "type": "long", "filler": "zeros", "keyword": "ids"}],
      "ignored_scopes": "http://not-a-comment", "target_scopes": ["a", "b"],
      "target_device": "CPU", "scopes_without_shape_matching": ["a"],
      "compression": {"algorithm": "quantization"}})");
  ASSERT_EQ(config.input_infos().size(), 2U);
  EXPECT_THAT(config.input_infos()[0].shape, ElementsAre(1, 3, 8, 8));
  EXPECT_EQ(config.input_infos()[0].dtype, at::kFloat);
  EXPECT_EQ(config.input_infos()[1].dtype, at::kLong);
  EXPECT_EQ(config.input_infos()[1].filler, Filler::kZeros);
  EXPECT_EQ(config.input_infos()[1].keyword, "ids");
  EXPECT_THAT(config.ignored_scopes(), ElementsAre("http://not-a-comment"));
  EXPECT_THAT(config.target_scopes(), ElementsAre("a", "b"));
  ASSERT_EQ(config.algorithms().size(), 1U);
  EXPECT_EQ(config.algorithms()[0].path(), "compression");
  EXPECT_EQ(config.algorithms()[0].string("algorithm", ""), "quantization");
  EXPECT_EQ(Config::parse(config.text()).target_scopes(), config.target_scopes());
  EXPECT_TRUE(Config::parse("{}").algorithms().empty());
}

TEST(Config, RefusesBadTopLevelValues) {
  EXPECT_THAT(parsing("[]"), fails_with("must be an object"));
  EXPECT_THAT(parsing(R"({"target_device": "GPU"})"), fails_with("\"GPU\"", "ANY, CPU"));
  EXPECT_THAT(parsing(R"({"compression": [{}]})"),
              fails_with("compression[0].algorithm is missing"));
  EXPECT_THAT(parsing(R"({"compression": "int8"})"), fails_with("must be an object"));
  EXPECT_THAT(parsing(R"({"compression": {"algorithm": 8}})"), fails_with("must be a string"));
  EXPECT_THAT(parsing(R"({"ignored_scopes": ["a", 1]})"), fails_with("ignored_scopes[1] is 1"));
  EXPECT_THAT(parsing(R"({"input_info": {"sample_size": [1, -3]}})"),
              fails_with("input_info.sample_size[1] is -3"));
}

TEST(Config, SyntaxErrorsGiveLineAndColumn) {
  EXPECT_THAT(parsing("{\r\n  \"a\": 1,\r\n  }"), fails_with("line 3, column 3"));
  EXPECT_THAT(parsing("\xEF\xBB\xBF{?"), fails_with("line 1, column 2"));
  EXPECT_THAT(parsing(""), fails_with("line 1, column 1"));
  EXPECT_THAT(parsing(R"({"a": 1e999})"), fails_with("line 1", "overflow"));
  EXPECT_THAT(parsing(std::string("{}\0{}", 5)), fails_with("column 3", "zero byte"));
}

TEST(Config, RefusesDuplicateKeys) {
  EXPECT_THAT(parsing(R"({"compression": [{}, {"bits": 8, "bits": 4}]})"),
              fails_with("compression[1].bits", "twice"));
}

TEST(Config, EnforcesItsLimitsExactly) {
  const auto nested = [](size_t depth) {
    return "{\"a\":" + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "}";
  };
  EXPECT_NO_THROW(Config::parse(nested(Config::kMaxDepth)));
  EXPECT_THAT(parsing(nested(Config::kMaxDepth + 1)), fails_with("64 levels"));
  EXPECT_THAT(parsing(nested(1'000'000)), fails_with("64 levels"));
  const std::string longest = "{}" + std::string(Config::kMaxBytes - 2, ' ');
  EXPECT_NO_THROW(Config::parse(longest));
  EXPECT_THAT(parsing(longest + " "), fails_with("4 MiB"));
}

TEST(Config, LoadNamesTheFile) {
  const std::string path = ::testing::TempDir() + "netfold_" + std::to_string(getpid()) + ".json";
  const auto load = [&] { return Config::load(path); };
  std::ofstream(path) << R"({"ignored_scopes": "fc"})";
  EXPECT_THAT(load().ignored_scopes(), ElementsAre("fc"));
  std::ofstream(path) << "{";
  EXPECT_THAT(load, fails_with(path, "line 1"));
  std::filesystem::resize_file(path, 2 * Config::kMaxBytes);
  EXPECT_THAT(load, fails_with(path, "4 MiB"));
  std::filesystem::remove(path);
  EXPECT_THAT(load, fails_with(path, "No such file"));
  EXPECT_THAT([] { Config::load(::testing::TempDir()); }, fails_with("directory"));
}

TEST(ConfigSection, GivesValuesOrFallbacks) {
  const ConfigSection section =
      params(R"("n": 1e2, "x": 2, "on": true, "mode": "b", "levels": [0.5, 1])");
  EXPECT_EQ(section.path(), "compression[1].params");
  EXPECT_EQ(section.integer("n", 0), 100);
  EXPECT_EQ(section.number("x", 0, {.min = 2, .max = 2}), 2);
  EXPECT_TRUE(section.boolean("on", false));
  EXPECT_EQ(section.choice("mode", "a", {"a", "b"}), "b");
  EXPECT_EQ(section.choice("mode", 0, {{"a", 1}, {"b", 2}}), 2);
  EXPECT_THAT(section.numbers("levels"), ElementsAre(0.5, 1));
  const ConfigSection absent = section.child("absent").child("deeper");
  EXPECT_EQ(absent.path(), "compression[1].params.absent.deeper");
  EXPECT_EQ(absent.integer("n", 7), 7);
  EXPECT_TRUE(absent.entries().empty());
}

TEST(ConfigSection, ErrorsNameThePathAndWhatIsAllowed) {
  const ConfigSection section = params(R"("bits": 9, "x": 1.5, "huge": 1e30, "mode": "symetric")");
  EXPECT_THAT([&] { section.integer("bits", 8, {.min = 2, .max = 8}); },
              fails_with("compression[1].params.bits is 9", "at least 2 and at most 8"));
  EXPECT_THAT([&] { section.integer("x", 0); }, fails_with("1.5", "an integer"));
  EXPECT_THAT([&] { section.integer("huge", 0); }, fails_with("an integer"));
  EXPECT_THAT([&] { section.number("x", 0, {.max = 1.5, .open_max = true}); },
              fails_with("below 1.5"));
  EXPECT_THAT([&] { section.boolean("bits", true); }, fails_with("true or false"));
  EXPECT_THAT([&] { section.choice("mode", "", {"asymmetric", "symmetric"}); },
              fails_with("Nearest: symmetric"));
  EXPECT_NO_THROW(section.allow({"bits", "x"}, {"huge", "mode"}));
  EXPECT_THAT(
      [&] { section.allow({"x", "huge", "mode", "bit"}); },
      fails_with("compression[1].params.bits", "Nearest: bit", "Allowed: x, huge, mode, bit."));
}

TEST(ConfigSection, EntriesKeepTheOrderOfTheFile) {
  const auto entries = params(R"("z.0": {"bits": 4}, "a": {})").entries();
  ASSERT_EQ(entries.size(), 2U);
  EXPECT_EQ(entries[0].first, "z.0");
  EXPECT_EQ(entries[0].second.path(), "compression[1].params[\"z.0\"]");
  EXPECT_EQ(entries[0].second.integer("bits", 8), 4);
}

}  // namespace
}  // namespace netfold
