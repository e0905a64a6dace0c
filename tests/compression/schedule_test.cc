#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netfold/compression/config/config.h>
#include <netfold/compression/sparsity/schedule.h>
#include <netfold/graph/error.h>

namespace netfold {
namespace {

SparsitySchedule schedule(const std::string& params, const std::string& initial = "0.1") {
  const Config config = Config::parse(R"({"compression": {"algorithm": "a", "sparsity_init": )" +
                                      initial + R"(, "params": {)" + params + "}}}");
  const ConfigSection& algorithm = config.algorithms()[0];
  algorithm.allow({"algorithm"}, SparsitySchedule::keys());
  algorithm.child("params").allow(SparsitySchedule::params_keys());
  return SparsitySchedule(algorithm);
}

TEST(SparsitySchedule, Defaults) {
  const SparsitySchedule plain{ConfigSection()};
  EXPECT_EQ(plain.level(0), 0);
  EXPECT_DOUBLE_EQ(plain.level(45), 0.5 - 0.5 * std::pow(0.5, 0.9));
  EXPECT_EQ(plain.level(90), 0.5);
  EXPECT_FALSE(plain.frozen(99));
  EXPECT_TRUE(plain.frozen(100));
}

TEST(SparsitySchedule, Polynomial) {
  const std::string keys = R"("sparsity_target": 0.9, "sparsity_target_epoch": 4, "power": 2)";
  EXPECT_EQ(schedule(keys).level(0), 0.1);
  EXPECT_DOUBLE_EQ(schedule(keys).level(2, 50), 0.7);
  EXPECT_EQ(schedule(keys).level(9), 0.9);
  EXPECT_DOUBLE_EQ(schedule(keys + R"(, "concave": false)").level(2), 0.3);
  EXPECT_EQ(schedule(R"("sparsity_target_epoch": 0)").level(0), 0.5);
}

TEST(SparsitySchedule, ExponentialHalvesTheDensityEachEpoch) {
  const auto halving = schedule(
      R"("schedule": "exponential", "sparsity_target": 0.9, "sparsity_target_epoch": 3)", "0.2");
  EXPECT_DOUBLE_EQ(halving.level(1), 0.6);
  EXPECT_DOUBLE_EQ(halving.level(2), 0.8);
  EXPECT_EQ(halving.level(3), halving.target());
}

TEST(SparsitySchedule, Multistep) {
  const auto steps = schedule(R"("schedule": "multistep", "multistep_steps": [2, 5],
                                 "multistep_sparsity_levels": [0.1, 0.3, 0.6])");
  EXPECT_EQ(steps.level(1), 0.1);
  EXPECT_EQ(steps.level(2), 0.3);
  EXPECT_EQ(steps.level(4), 0.3);
  EXPECT_EQ(steps.level(5), 0.6);
  EXPECT_EQ(steps.target(), 0.6);
}

TEST(SparsitySchedule, MovesWithinAnEpochButNotBeyondIt) {
  const auto linear = schedule(R"("sparsity_target": 0.8, "sparsity_target_epoch": 2, "power": 1,
                                  "update_per_optimizer_step": true, "steps_per_epoch": 4)",
                               "0");
  EXPECT_TRUE(linear.updates_per_step());
  EXPECT_DOUBLE_EQ(linear.level(0, 2), 0.2);
  EXPECT_DOUBLE_EQ(linear.level(1, 1), 0.5);
  EXPECT_EQ(linear.level(0, 9), linear.level(1, 0));
}

TEST(SparsitySchedule, RefusesWhatItWouldNotObey) {
  const std::string multistep = R"("schedule": "multistep", "multistep_steps": )";
  const std::pair<std::string, std::string> cases[] = {
      {R"("sparsity_target": 1)", "params.sparsity_target is 1"},
      {R"("schedule": "exponential", "power": 2)", "params.power"},
      {R"("multistep_steps": [1])", "params.multistep_steps"},
      {R"("update_per_optimizer_step": true)", "params.steps_per_epoch"},
      {multistep + R"([1], "multistep_sparsity_levels": [0.1])", "need 2"},
      {multistep + R"([2, 2], "multistep_sparsity_levels": [0.1, 0.2, 0.3])", "must rise"},
      {multistep + R"([1], "multistep_sparsity_levels": [0.2, 0.3])", "sparsity_init"}};
  for (const auto& entry : cases) {
    EXPECT_THAT([&] { schedule(entry.first); },
                ::testing::ThrowsMessage<Error>(::testing::HasSubstr(entry.second)));
  }
}

}  // namespace
}  // namespace netfold
