#include <netfold/compression/weight_compression/detail/settings.h>

namespace netfold::detail {
namespace {

constexpr int64_t kWholeRow = -1;

/// Each key comes from the last of `sections` that has it. Their defaults follow from the bits.
PackingFormat read_format(std::span<const ConfigSection> sections, int bits) {
  for (const ConfigSection& section : sections) {
    const int64_t given = section.integer("bits", bits);
    if (given != 8 && given != 4 && given != 3) {
      section.fail("bits", "must be 8, 4 or 3");
    }
    bits = static_cast<int>(given);
  }
  PackingFormat format = bits == 8 ? PackingFormat{bits, kWholeRow, true} : PackingFormat{bits};
  for (const ConfigSection& section : sections) {
    format.group_size = section.integer("group_size", format.group_size);
    if (format.group_size < 1 && format.group_size != kWholeRow) {
      section.fail("group_size", "must be positive, or -1 for one group in each row");
    }
    format.symmetric =
        section.choice("mode", format.symmetric, {{"symmetric", true}, {"asymmetric", false}});
  }
  return format;
}

}  // namespace

std::string_view to_string(PackingMethod method) {
  constexpr std::array kNames{"nearest", "awq", "gptq"};
  return kNames[static_cast<size_t>(method)];
}

PackingSettings::PackingSettings(const AlgorithmSetup& setup)
    : section(setup.section), reach(setup.reach) {
  using enum PackingMethod;
  section.allow(AlgorithmSetup::keys({"bits", "group_size", "mode", "method", "scope_overrides",
                                      "num_samples", "damping", "cache", "initializer"}));
  AlgorithmSetup::initializer(section);
  read_format({&section, 1}, 4);
  for (const auto& [text, entry] : section.child("scope_overrides").entries()) {
    entry.allow({"bits", "group_size", "mode"});
    read_format({&entry, 1}, 4);
    const Selector selector(text);
    selector.require_match(setup.net.graph().nodes(), {}, "compress", "scope_overrides entry");
    overrides_.emplace_back(selector, entry);
  }
  method = section.choice("method", setup.data ? kGptq : kNearest,
                          {{"nearest", kNearest}, {"awq", kAwq}, {"gptq", kGptq}});
  if (method != kNearest && !setup.data) {
    section.fail("method", "is \"" + std::string(to_string(method)) +
                               "\", which needs calibration data. Only \"nearest\" needs none");
  }
  for (const char* key : {"num_samples", "cache"}) {
    if (method == kNearest && section.has(key)) {
      section.fail(key,
                   "is only for the methods \"awq\" and \"gptq\", which need calibration data");
    }
  }
  if (method != kGptq && section.has("damping")) {
    section.fail("damping", "is only for the method \"gptq\"");
  }
  samples = section.integer("num_samples", 128, {.min = 1});
  damping = section.number("damping", 0.01, {.min = 0, .max = 1, .open_min = true});
  cache = CacheOptions::read(section.child("cache"));
}

PackingFormat PackingSettings::format_for(std::span<const Node* const> readers, int64_t columns,
                                          bool is_vocabulary) const {
  std::vector<ConfigSection> sections(is_vocabulary ? 0 : 1, section);
  for (const auto& entry : overrides_) {
    if (std::ranges::any_of(readers, [&](const Node* node) { return entry.first.covers(*node); })) {
      sections.push_back(entry.second);
    }
  }
  PackingFormat format = read_format(sections, is_vocabulary ? 8 : 4);
  format.group_size =
      format.group_size == kWholeRow ? columns : std::min(format.group_size, columns);
  return format;
}

}  // namespace netfold::detail
