#include <c10/util/Exception.h>
#include <netfold/runtime/operators/detail/builtin.h>

#include <sstream>
#include <utility>

namespace netfold::detail {

void declare(OperatorEntries& entries, std::string_view names, const OperatorInfo& info) {
  std::istringstream words{std::string(names)};
  for (std::string name; words >> name;) {
    const bool is_new = entries.emplace(name, info).second;
    TORCH_INTERNAL_ASSERT(is_new, "operator ", name, " is declared twice");
  }
}

void declare(OperatorEntries& entries, std::string_view names, Metatype metatype,
             std::function<Work(const OperatorCall&)> work) {
  declare(entries, names, {.metatype = metatype, .work = std::move(work)});
}

OperatorEntries builtin_operators() {
  OperatorEntries entries;
  declare_convolutions(entries);
  declare_products(entries);
  declare_sequence_layers(entries);
  declare_arithmetic(entries);
  declare_spatial(entries);
  declare_movement(entries);
  declare_layer_channels(entries);
  declare_movement_channels(entries);
  return entries;
}

}  // namespace netfold::detail
