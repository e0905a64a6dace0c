#pragma once

#include <netfold/graph/detail/call.h>
#include <netfold/graph/detail/matcher.h>
#include <netfold/graph/detail/trace.h>

#include <vector>

namespace netfold::detail {

/// Presents a trace's calls, in order, as the tracer would have while they ran.
class Replay {
 public:
  explicit Replay(const Trace& trace) : trace_(trace) { origins_.reserve(trace.calls.size()); }

  /// The next call. It is valid until this is called again.
  const Call& next();
  /// Says what that call made; `made` is its first output.
  void produced(Value made);
  /// For each of that call's TracedInputs, the port that it has in the node.
  const std::vector<int32_t>& ports() const { return ports_; }

 private:
  Origin origin_of(Value value) const;

  const Trace& trace_;
  /// One for each call so far. Where producer and source are equal, they stand for any output.
  std::vector<Origin> origins_;
  std::vector<CallInput> inputs_;
  std::vector<int32_t> ports_;
  Call call_;
};

/// How each call of `trace` matches, had it only followed `paths`.
std::vector<Match> follow(Matcher& matcher, const Trace& trace);

}  // namespace netfold::detail
