#include "fuzz/json_mutator.h"

#include <array>
#include <nlohmann/json.hpp>
#include <random>

namespace netfold::fuzz {
namespace {

using nlohmann::json;

constexpr int kMaxDepth = 32;

constexpr auto kAwkward = std::to_array<std::string_view>({"0",
                                                           "1",
                                                           "-1",
                                                           "2",
                                                           "3",
                                                           "-2",
                                                           "-3",
                                                           "4",
                                                           "7",
                                                           "64",
                                                           "255",
                                                           "1000",
                                                           "1048576",
                                                           "2147483647",
                                                           "2147483648",
                                                           "-2147483648",
                                                           "4294967296",
                                                           "4611686018427387904",
                                                           "9223372036854775807",
                                                           "-9223372036854775808",
                                                           "0.5",
                                                           "0.999999999",
                                                           "1e-320",
                                                           "1e-40",
                                                           "1e39",
                                                           "1e308",
                                                           "-1e308",
                                                           "null",
                                                           "true",
                                                           "false",
                                                           "\"\"",
                                                           "\"nan\"",
                                                           "\"inf\"",
                                                           "[]",
                                                           "{}",
                                                           "[0]",
                                                           "[[]]"});

/// Discarded if there is none, or it nests deeper than the functions here should recurse.
json object_in(std::string_view input) {
  bool too_deep = false;
  const auto watch = [&](int depth, json::parse_event_t /*event*/, json& /*parsed*/) {
    too_deep = too_deep || depth > kMaxDepth;
    return !too_deep;
  };
  json root = json::parse(input.substr(std::min(input.find('{'), input.size())), watch, false);
  return too_deep ? json(json::value_t::discarded) : root;
}

/// Every value in a tree, by the key that it or its list stands at.
using Places = std::map<std::string, std::vector<json*>>;

void collect(json& value, const std::string& key, Places& places) {
  places[key].push_back(&value);
  for (auto item = value.begin(); value.is_structured() && item != value.end(); ++item) {
    collect(*item, value.is_object() ? item.key() : key, places);
  }
}

class Mutation {
 public:
  Mutation(const JsonMutator::Members& members, uint32_t seed) : members_(members), random_(seed) {}

  void apply(json& root) {
    do {
      Places places;
      collect(root, "", places);
      // Picking the key first gives a rare field as many turns as a common one.
      const auto& [key, values] = pick(places);
      change(*pick(values), key, *pick(values));
    } while (below(3) == 0);
  }

 private:
  size_t below(size_t limit) { return random_() % limit; }

  template <typename Items>
  const typename Items::value_type& pick(const Items& items) {
    return *std::next(items.begin(), static_cast<ptrdiff_t>(below(items.size())));
  }

  void change(json& value, const std::string& key, const json& sibling) {
    const size_t choice = below(8);
    if (choice == 0) {
      value = json(sibling);
    } else if (choice == 1 && members_.contains(key)) {
      value = json::parse(pick(members_.at(key)));
    } else if (choice > 2 && value.is_structured() && !value.empty()) {
      change_items(value);
    } else if (choice > 2 && value.is_boolean()) {
      value = !value.get<bool>();
    } else if (choice > 2 && value.is_string() && members_.contains(key)) {
      value = json::parse(pick(members_.at(key)));
    } else if (choice > 5 && value.is_number_integer()) {
      value = static_cast<int64_t>(value.get<uint64_t>() + below(5) - 2);
    } else {
      value = json::parse(pick(kAwkward));
    }
  }

  void change_items(json& container) {
    const auto item = std::next(container.begin(), static_cast<ptrdiff_t>(below(container.size())));
    if (below(2) == 0 || members_.empty()) {
      container.erase(item);
    } else if (container.is_object()) {
      const auto& [key, values] = pick(members_);
      container[key] = json::parse(pick(values));
    } else if (below(2) == 0) {
      container.push_back(json(*item));
    } else {
      item->swap(container[below(container.size())]);
    }
  }

  const JsonMutator::Members& members_;
  std::mt19937 random_;
};

}  // namespace

void JsonMutator::learn(std::string_view input) {
  json root = object_in(input);
  if (root.is_discarded()) {
    return;
  }
  Places places;
  collect(root, "", places);
  for (const auto& [key, values] : places) {
    for (const json* value : values) {
      members_[key].insert(value->dump());
    }
  }
}

std::optional<std::string> JsonMutator::mutate(std::string_view input, uint32_t seed) const {
  json root = members_.empty() ? json() : object_in(input);
  if (!root.is_object()) {
    return std::nullopt;
  }
  Mutation(members_, seed).apply(root);
  return std::string(input.substr(0, input.find('{'))) + root.dump();
}

}  // namespace netfold::fuzz
