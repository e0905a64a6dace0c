#pragma once

#include <netfold/compression/config/section.h>
#include <netfold/runtime/controller.h>
#include <netfold/runtime/hooks/hook.h>

#include <variant>

namespace netfold {

/// Named values for a checkpoint; Restored reads them back.
///
///     Fields{{"bits", 8}, {"config", section}, {"layers", std::vector<Fields>{...}}}
class Fields {
 public:
  struct Field;

  Fields();
  Fields(std::initializer_list<Field> fields);

  Fields& add(Field field);
  const std::vector<Field>& fields() const { return fields_; }

 private:
  std::vector<Field> fields_;
};

/// An empty optional, an undefined tensor and a null hook are left out. A hook is saved once,
/// however many fields and insertion points hold it.
struct Fields::Field {
  using Value =
      std::variant<std::monostate, bool, int64_t, double, std::string, std::vector<int64_t>,
                   std::vector<double>, std::vector<std::string>, ConfigSection, at::Tensor,
                   std::shared_ptr<Hook>, Fields, std::vector<Fields>>;

  template <std::convertible_to<Value> T>
  Field(std::string key, T value) : key(std::move(key)), value(std::move(value)) {}
  template <typename T>
  Field(std::string key, const std::optional<T>& value)
      : key(std::move(key)), value(value ? Value(*value) : Value()) {}
  Field(std::string key, const std::vector<AlgorithmStatistics::Row>& rows);

  std::string key;
  Value value;
};

/// What a checkpoint keeps of one hook or algorithm.
struct Saved {
  /// Names its line in the table of checkpoint/detail/restorers.cc.
  std::string type;
  /// A hook's parameters and buffers need no entry: each is added under its own name.
  Fields fields = {};
};

/// The second base of a Hook or an Algorithm that `save` can write.
class Savable {
 public:
  virtual ~Savable() = default;
  virtual Saved saved() const = 0;
};

}  // namespace netfold
