#include <netfold/compression/checkpoint/saved.h>

namespace netfold {

Fields::Fields() = default;

Fields::Fields(std::initializer_list<Field> fields) : fields_(fields) {}

Fields& Fields::add(Field field) {
  fields_.push_back(std::move(field));
  return *this;
}

Fields::Field::Field(std::string key, const std::vector<AlgorithmStatistics::Row>& rows)
    : key(std::move(key)) {
  std::vector<Fields> list;
  for (const auto& [name, values, note] : rows) {
    Fields numbers;
    for (const auto& [column, number] : values) {
      numbers.add({column, number});
    }
    list.push_back({{"name", name}, {"values", std::move(numbers)}, {"note", note}});
  }
  value = std::move(list);
}

}  // namespace netfold
