// Ranks as threads. examples/distributed.cc runs on Gloo, and is a test too.
#include <gmock/gmock.h>
#include <netfold/compression/compress.h>
#include <netfold/compression/distributed/detail/ranks.h>
#include <netfold/compression/distributed/detail/shard.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/wrap.h>
#include <torch/torch.h>

#include <barrier>
#include <future>

namespace netfold {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using torch::Tensor;

constexpr int kRanks = 3;

/// The message of each rank's Error, or "" if it had none.
std::vector<std::string> on_ranks(const std::function<void(const ProcessGroup&)>& job) {
  std::barrier barrier(kRanks);
  std::vector<std::string> board(kRanks);
  const auto run = [&](int rank) -> std::string {
    try {
      job({rank, kRanks, [&](const std::string& bytes) {
             board[rank] = bytes;
             barrier.arrive_and_wait();
             std::vector<std::string> all = board;
             barrier.arrive_and_wait();
             return all;
           }});
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  std::vector<std::future<std::string>> running;
  for (int rank = 0; rank < kRanks; ++rank) {
    running.push_back(std::async(std::launch::async, run, rank));
  }
  std::vector<std::string> errors;
  for (auto& each : running) {
    errors.push_back(each.get());
  }
  return errors;
}

struct Branches : torch::nn::Module {
  Tensor forward(const Tensor& x, bool detour) {
    const Tensor h = norm(stem(x)).relu();
    return head(detour ? side(h).relu() : h);
  }
  torch::nn::Linear stem = register_module("stem", torch::nn::Linear(4, 8));
  torch::nn::BatchNorm1d norm = register_module("norm", torch::nn::BatchNorm1d(8));
  torch::nn::Linear side = register_module("side", torch::nn::Linear(8, 8));
  torch::nn::Linear head = register_module("head", torch::nn::Linear(8, 2));
};

class Distributed : public testing::Test {
 protected:
  Distributed() {
    for (int i = 0; i <= kRanks; ++i) {
      torch::manual_seed(0);
      nets_.push_back(wrap(std::make_shared<Branches>(), {torch::randn({2, 4}), false}));
    }
    shards_ = {{{torch::randn({3, 4}), false}, {torch::randn({5, 4}), false}},
               {},
               {{torch::randn({4, 4}) * 3, true}}};
  }

  std::vector<std::string> compress_shards() {
    return on_ranks([&](const ProcessGroup& group) {
      compress(nets_[group.rank()], config_, shards_[group.rank()], group);
    });
  }

  const Config config_ = Config::parse(R"({"compression": {"algorithm": "quantization",
      "initializer": {"batchnorm_adaptation": {}}}})");
  /// One for each rank, and one for a process alone.
  std::vector<Network> nets_;
  std::vector<std::vector<Example>> shards_;
};

TEST_F(Distributed, RanksGetWhatOneProcessWould) {
  ASSERT_THAT(compress_shards(), Each(""));
  Network& alone = nets_.back();
  compress(alone, config_, std::vector{shards_[0][0], shards_[2][0], shards_[0][1]});
  const auto state = [](const Network& net) {
    auto tensors = net->named_parameters();
    tensors.update(net->named_buffers());
    return tensors;
  };
  const auto expected = state(alone);
  EXPECT_THAT(expected.keys(), testing::Contains(HasSubstr("Linear[side]")));
  for (int rank = 0; rank < kRanks; ++rank) {
    const auto actual = state(nets_[rank]);
    ASSERT_EQ(actual.keys(), expected.keys());
    for (const auto& entry : expected) {
      EXPECT_TRUE(actual[entry.key()].allclose(*entry, 1e-6, 1e-9)) << entry.key();
    }
  }
}

TEST_F(Distributed, NaNOnOneRankStopsAll) {
  shards_[2][0].args[0].toTensor()[1][0] = NAN;
  EXPECT_THAT(compress_shards(), Each(HasSubstr("sample 4 (counting from 0) brings NaN")));
  for (const Network& net : nets_) {
    EXPECT_TRUE(net.hooks().list().empty());
  }
}

TEST(Shard, TheWholeHasEveryRanksBatchesInTurn) {
  const auto job = [](const ProcessGroup& group) {
    std::vector<Example> own;
    for (int i = 0; i < 2 * group.rank(); ++i) {
      const int64_t label = 10 * group.rank() + i;
      own.push_back({c10::List<Tensor>{torch::full({1, 2}, label)}, c10::IValue()});
      own.back().kwargs = {{"label", label}, {"name", "n"}};
    }
    const Data whole = detail::Shard(own, std::make_shared<detail::Ranks>(group)).whole();
    for (const size_t wanted : {3, 100}) {
      std::vector<int64_t> labels;
      whole.for_each([&](const Example& example) {
        labels.push_back(example.kwargs.at("label").toInt());
        EXPECT_TRUE(example.args.at(0).toTensorVector()[0].eq(labels.back()).all().item<bool>());
        EXPECT_TRUE(example.args.size() == 2 && example.args[1].isNone());
        return labels.size() < wanted;
      });
      std::vector<int64_t> expected{10, 20, 11, 21, 22, 23};
      expected.resize(std::min(wanted, expected.size()));
      EXPECT_EQ(labels, expected);
    }
  };
  EXPECT_THAT(on_ranks(job), Each(""));
}

TEST(Ranks, ThatAreOutOfStepSaySo) {
  EXPECT_THAT(on_ranks([](const ProcessGroup& group) {
                detail::Ranks(group).gather(group.rank() == 2 ? "pears" : "apples", 0);
              }),
              Each(HasSubstr("rank 0 shares apples, and rank 2 pears")));
}

TEST(ProcessGroup, RefusesBadArguments) {
  const auto one_message = [](const std::string& bytes) { return std::vector{bytes}; };
  const auto refuses = [](const auto& call, const char* message) {
    EXPECT_THAT(call, testing::ThrowsMessage<Error>(HasSubstr(message)));
  };
  refuses([&] { ProcessGroup(2, 2, one_message); }, "no rank 2 in a group of 2");
  refuses([&] { ProcessGroup(0, 2, nullptr); }, "is null");
  refuses([&] { ProcessGroup(0, 2, one_message).all_gather(""); }, "1 messages for 2 ranks");
  EXPECT_THAT(ProcessGroup().all_gather("own"), ElementsAre("own"));
}

}  // namespace
}  // namespace netfold
