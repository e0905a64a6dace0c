#include <netfold/compression/distributed/detail/ranks.h>
#include <netfold/compression/distributed/detail/shard.h>
#include <netfold/compression/progress.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/dry_run.h>

namespace netfold::detail {

Shard::Shard(Data data) : data_(std::move(data)), ranks_(std::make_shared<Ranks>()) {}

Shard::Shard(Data data, std::shared_ptr<Ranks> ranks)
    : data_(std::move(data)), ranks_(std::move(ranks)) {
  const std::vector<int> given = ranks_->gather("whether it has data", data_ ? 1 : 0);
  if (!data_ && std::ranges::contains(given, 1)) {
    data_ = Data(std::vector<Example>());
  }
}

int64_t Shard::for_each_round(int64_t limit,
                              const std::function<bool(const Round&, int64_t)>& visit) const {
  constexpr int64_t kNoBatch = -1;
  int64_t samples = 0;
  bool wanted = true;
  const auto play = [&](const Example* example) {
    const std::vector<int64_t> sizes =
        ranks_->gather("the size of a batch", example != nullptr ? example->samples() : kNoBatch);
    Round round;
    for (int rank = 0; rank < ranks_->size() && samples < limit; ++rank) {
      if (sizes[rank] == kNoBatch) {
        continue;
      }
      if (rank == ranks_->own()) {
        round.example = example;
        round.first_sample = samples;
      }
      round.ranks.push_back(rank);
      samples += sizes[rank];
    }
    return wanted = !round.ranks.empty() && visit(round, samples) && samples < limit;
  };
  data_.for_each([&](const Example& example) { return wanted && play(&example); });
  while (wanted) {
    play(nullptr);
  }
  return samples;
}

int64_t Shard::read(const Reading& reading, const std::function<void(const Round&)>& visit) const {
  std::optional<Progress> progress;
  if (ranks_->own() == 0) {
    progress.emplace(reading.title, reading.samples);
  }
  return for_each_round(reading.samples, [&](const Round& round, int64_t samples) {
    try {
      visit(round);
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      if (round.example == nullptr) {
        throw;
      }
      rethrow_as_error(
          "compress",
          c10::str("the model failed on ", reading.sample_name, " ", round.first_sample),
          *round.example, error);
    }
    if (progress) {
      progress->set(std::min(samples, reading.samples));
    }
    return true;
  });
}

Data Shard::whole() const {
  if (ranks_->alone() || !data_) {
    return data_;
  }
  return Data([shard = *this](const std::function<bool(const Example&)>& visit) {
    shard.for_each_round(std::numeric_limits<int64_t>::max(), [&](const Round& round, int64_t) {
      return std::ranges::all_of(
          shard.ranks().gather_examples(round.example),
          [&](const std::optional<Example>& example) { return !example || visit(*example); });
    });
  });
}

}  // namespace netfold::detail
