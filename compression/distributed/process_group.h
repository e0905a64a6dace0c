#pragma once

#include <netfold/runtime/example.h>

#include <functional>
#include <string>
#include <vector>

namespace c10d {
class Backend;
class ProcessGroup;
}  // namespace c10d

namespace netfold {

/// The processes that compress one model together, each on its own shard of the data.
class ProcessGroup {
 public:
  /// Gives this rank's bytes to all ranks, and returns every rank's in their order. It throws if a
  /// rank is gone.
  using AllGather = std::function<std::vector<std::string>(const std::string&)>;

  /// How an example travels whose arguments are in another language's own form.
  struct ForeignExamples {
    std::function<std::string(const Example&)> pack;
    /// Tensors that were not on the CPU go to the device.
    std::function<Example(const std::string&, at::Device)> unpack;
  };

  /// This process alone.
  ProcessGroup() = default;
  /// One of c10d's groups, such as a ProcessGroupGloo or a ProcessGroupNCCL. It must outlive this
  /// object.
  ProcessGroup(c10d::Backend& backend);
  ProcessGroup(c10d::ProcessGroup& group);
  /// Ranks that are connected in any other way.
  ProcessGroup(int rank, int size, AllGather all_gather);

  int rank() const { return rank_; }
  int size() const { return size_; }
  std::vector<std::string> all_gather(const std::string& bytes) const;

  /// For front ends.
  ForeignExamples foreign_examples;

 private:
  int rank_ = 0;
  int size_ = 1;
  AllGather all_gather_;
};

}  // namespace netfold
