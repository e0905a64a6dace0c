#include <netfold/compression/quantization/precision/detail/goal.h>

#include <array>
#include <set>

namespace netfold::detail {
namespace {

/// In the order of PrecisionGoal::Kind.
constexpr std::array kLimits = {"max_drop", "max_bytes", "max_bit_operations"};

}  // namespace

PrecisionGoal::PrecisionGoal(const ConfigSection& quantization, bool has_metric) {
  const ConfigSection section = quantization.child("accuracy_aware");
  section.allow({kLimits.begin(), kLimits.end()},
                {"drop_type", "margin", "bits", "allow_float", "num_samples"});
  const auto is_given = [&](const char* name) { return section.has(name); };
  if (std::ranges::count_if(kLimits, is_given) != 1) {
    quantization.fail("accuracy_aware",
                      "must have one of max_drop, max_bytes and max_bit_operations");
  }
  kind = static_cast<Kind>(std::ranges::find_if(kLimits, is_given) - kLimits.begin());
  limit = section.number(key(), 0, {.min = 0});
  if (kind == Kind::kDrop && !has_metric) {
    section.fail(key(), "needs a metric, as an argument of compress");
  }
  for (const char* name : {"drop_type", "margin"}) {
    if (kind != Kind::kDrop && section.has(name)) {
      section.fail(name, "is only for max_drop");
    }
  }
  relative = section.choice("drop_type", relative, {{"absolute", false}, {"relative", true}});
  margin = section.number("margin", margin, {.min = 0, .max = 1});
  const std::vector<int64_t> given = section.has("bits")
                                         ? section.integers("bits", {.min = 2, .max = 8})
                                         : std::vector<int64_t>{8};
  const std::set<int> rising(given.begin(), given.end());
  bits.assign(rising.begin(), rising.end());
  allow_float = section.boolean("allow_float", allow_float);
  samples = section.integer("num_samples", samples, {.min = 1});
}

const char* PrecisionGoal::key() const { return kLimits.at(static_cast<size_t>(kind)); }

}  // namespace netfold::detail
