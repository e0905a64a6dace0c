#pragma once

#include <netfold/compression/config/config.h>
#include <netfold/compression/distributed/detail/shard.h>
#include <netfold/runtime/network.h>

namespace netfold::detail {

/// The nodes that all of several filters allow.
class Reach {
 public:
  /// This reach narrowed by the `ignored_scopes` and `target_scopes` of `section`. Throws an Error
  /// for a selector that matches nothing in `net`.
  Reach narrowed(const ConfigSection& section, const Network& net) const;
  Reach narrowed(ScopeFilter filter, const Network& net) const;

  bool includes(const Node& node) const;

 private:
  std::vector<ScopeFilter> filters_;
};

/// What compress gives every algorithm.
struct AlgorithmSetup {
  const ConfigSection& section;
  const Network& net;
  /// Already narrowed by the section's own selectors.
  Reach reach;
  /// The data of all ranks together, which each of them then reads in full.
  const Data& data;
  /// This rank's part of it, for an algorithm that merges what the ranks have seen.
  const Shard& shard;
  /// The user's metric for `net` while it has the hooks of a fork; empty if none was given.
  std::function<double(const Network& fork)> metric = nullptr;

  /// The keys that every algorithm's section may have, and `more`.
  static ConfigSection::Names keys(ConfigSection::Names more);
  /// The `initializer` of an algorithm's section, which may have `batchnorm_adaptation` and `more`.
  /// An algorithm that allows the key calls this to check it; compress does the adaptation.
  static ConfigSection initializer(const ConfigSection& section,
                                   const ConfigSection::Names& more = {});
};

}  // namespace netfold::detail
