#include <netfold/compression/detail/algorithm_setup.h>

namespace netfold::detail {

Reach Reach::narrowed(const ConfigSection& section, const Network& net) const {
  return narrowed({section.strings("ignored_scopes"), section.strings("target_scopes")}, net);
}

Reach Reach::narrowed(ScopeFilter filter, const Network& net) const {
  net.require_matches(filter, "compress");
  Reach reach = *this;
  reach.filters_.push_back(std::move(filter));
  return reach;
}

bool Reach::includes(const Node& node) const {
  return std::ranges::all_of(filters_, [&](const auto& filter) { return filter.includes(node); });
}

ConfigSection::Names AlgorithmSetup::keys(ConfigSection::Names more) {
  more.insert(more.end(), {"algorithm", "ignored_scopes", "target_scopes"});
  return more;
}

ConfigSection AlgorithmSetup::initializer(const ConfigSection& section,
                                          const ConfigSection::Names& more) {
  ConfigSection initializer = section.child("initializer");
  initializer.allow({"batchnorm_adaptation"}, more);
  return initializer;
}

}  // namespace netfold::detail
