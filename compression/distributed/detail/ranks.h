#pragma once

#include <netfold/compression/distributed/detail/wire.h>
#include <netfold/compression/distributed/process_group.h>

namespace netfold::detail {

/// The conversation between the ranks during one call of compress.
///
/// It consists of one kind of collective alone, in which any message may be a report of failure.
/// So a rank that fails, wherever that is, answers the others' next one and all of them throw.
class Ranks {
 public:
  /// `device` is the model's.
  explicit Ranks(ProcessGroup group = {}, at::Device device = at::kCPU)
      : group_(std::move(group)), device_(device) {}
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;

  int own() const { return group_.rank(); }
  int size() const { return group_.size(); }
  bool alone() const { return size() == 1; }

  /// Every rank's `value`, which is anything that a Wire carries. Throws an Error if a rank has
  /// failed, is gone, or has come with another `topic`.
  template <typename T>
  std::vector<T> gather(const std::string& topic, T value) {
    std::vector<T> all(size(), value);
    if (!alone()) {
      Wire out;
      out(value);
      const std::vector<std::string> messages = exchange(topic, std::move(out.written()));
      for (size_t rank = 0; rank < all.size(); ++rank) {
        Wire(messages[rank], device_)(all[rank]);
      }
    }
    return all;
  }

  /// The `value` of the rank `from`.
  template <typename T>
  T broadcast(const std::string& topic, int from, const T& value) {
    return gather(topic, from == own() ? value : T())[from];
  }

  /// Every rank's example, where it gives one.
  std::vector<std::optional<Example>> gather_examples(const Example* example);

  /// Returns once all ranks have got this far without failing. Nothing may follow.
  void finish();
  /// Tells the others why this rank stops, unless the conversation is over.
  void fail(const std::exception& error);

 private:
  std::vector<std::string> exchange(std::string topic, std::string message);

  ProcessGroup group_;
  at::Device device_;
  bool over_ = false;
};

}  // namespace netfold::detail
