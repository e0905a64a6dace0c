#pragma once

#include <absl/container/flat_hash_map.h>
#include <netfold/graph/detail/call.h>

namespace netfold::detail {

/// Gives the elements of one list argument their ports. Elements that different calls of the same
/// node made, as the passes of a loop do, share one, so a port's hook covers any trip count.
class ListPorts {
 public:
  /// `call` is the index of the call that made the element. Returns an earlier element's port, or
  /// else `fresh`.
  int32_t place(Value producer, int32_t call, int32_t fresh) {
    if (!producer.is_node()) {
      return fresh;
    }
    const auto& [port, first_call] =
        firsts_.try_emplace(producer.bits(), fresh, call).first->second;
    return first_call == call ? fresh : port;
  }

 private:
  absl::flat_hash_map<uint64_t, std::pair<int32_t, int32_t>> firsts_;
};

}  // namespace netfold::detail
