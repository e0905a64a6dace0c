#pragma once

#include <netfold/runtime/example.h>

namespace netfold::detail {

class Ranks;

/// This rank's part of the data.
///
/// The whole is defined as the first batch of each rank in their order, then the second of each,
/// and so on. An algorithm that reads a shard must reach what one process would on that whole.
class Shard {
 public:
  /// One batch of each rank that has any left.
  struct Round {
    /// Null if this rank has none in this round.
    const Example* example = nullptr;
    /// The place of that batch in the whole.
    int64_t first_sample = 0;
    /// Those that have one, in order.
    std::vector<int> ranks;
  };

  struct Reading {
    /// Of the whole. The batch that reaches this count is the last.
    int64_t samples = 0;
    /// For the progress bar.
    std::string title;
    /// Comes before a sample's number in the Error for a model that fails.
    std::string sample_name;
  };

  /// All the data, in one process.
  Shard(Data data = {});
  /// A rank without data has an empty shard, unless no rank has any.
  Shard(Data data, std::shared_ptr<Ranks> ranks);

  explicit operator bool() const { return static_cast<bool>(data_); }
  Ranks& ranks() const { return *ranks_; }

  /// All ranks call `visit` equally often. Returns how many samples they have read together.
  int64_t read(const Reading& reading, const std::function<void(const Round&)>& visit) const;

  /// The whole, for an algorithm whose statistics do not merge. Every batch is sent to every rank.
  Data whole() const;

 private:
  /// `visit` also gets the count of samples so far, and returns whether to go on.
  int64_t for_each_round(int64_t limit,
                         const std::function<bool(const Round&, int64_t)>& visit) const;

  Data data_;
  std::shared_ptr<Ranks> ranks_;
};

}  // namespace netfold::detail
