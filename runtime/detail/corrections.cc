#include <netfold/runtime/detail/corrections.h>
#include <netfold/runtime/operators/detail/formulas.h>

namespace netfold::detail {

std::optional<int64_t> read_integer(const c10::FunctionSchema& schema,
                                    std::span<const c10::IValue> arguments,
                                    std::string_view argument, int64_t element) {
  const std::optional<int> index = schema.argumentIndexWithName(argument);
  if (!index) {
    return std::nullopt;
  }
  const c10::IValue& value = arguments[*index];
  if (element < 0) {
    return integer(value);
  }
  return value.isList() && element < std::ssize(value.toListRef())
             ? integer(value.toListRef()[element])
             : std::nullopt;
}

void write_integer(const c10::FunctionSchema& schema, std::span<c10::IValue> arguments,
                   std::string_view argument, int64_t element, int64_t value) {
  c10::IValue& place = arguments[schema.argumentIndexWithName(argument).value_or(0)];
  if (element < 0) {
    place = value;
    return;
  }
  if (place.use_count() > 1) {
    place = place.toList().copy();
  }
  place.toList().set(element, value);
}

void correct(const std::vector<Correction>& corrections, const c10::FunctionSchema& schema,
             std::span<c10::IValue> arguments) {
  for (const auto& [argument, element, values] : corrections) {
    const std::optional<int64_t> given = read_integer(schema, arguments, argument, element);
    if (!given) {
      continue;
    }
    const auto known = std::ranges::find(values, *given, &std::pair<int64_t, int64_t>::first);
    const auto [seen, needed] = known == values.end() ? values.front() : *known;
    int64_t product = 0;
    if (seen == *given) {
      write_integer(schema, arguments, argument, element, needed);
    } else if (*given > 0 && seen > 0 && !__builtin_mul_overflow(*given, needed, &product) &&
               product % seen == 0) {
      write_integer(schema, arguments, argument, element, product / seen);
    }
  }
}

}  // namespace netfold::detail
