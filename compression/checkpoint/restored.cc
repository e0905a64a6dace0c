#include <netfold/compression/checkpoint/restored.h>
#include <netfold/compression/config/detail/json.h>

namespace netfold {

const ConfigSection& Restored::with(std::string_view key) const {
  section_.require(key);
  return section_;
}

bool Restored::boolean(std::string_view key) const { return with(key).boolean(key, false); }

int64_t Restored::integer(std::string_view key, Bounds bounds) const {
  return with(key).integer(key, 0, bounds);
}

double Restored::number(std::string_view key, Bounds bounds) const {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (with(key).json()->find(key)->as<std::string>() != nullptr && std::isinf(bounds.min) &&
      std::isinf(bounds.max)) {
    return section_.choice<double>(
        key, 0, {{"inf", kInfinity}, {"-inf", -kInfinity}, {"nan", std::nan("")}});
  }
  return section_.number(key, 0, bounds);
}

std::string Restored::string(std::string_view key) const { return with(key).string(key, ""); }

std::vector<int64_t> Restored::integers(std::string_view key, Bounds bounds) const {
  return with(key).integers(key, bounds);
}

std::vector<double> Restored::numbers(std::string_view key, Bounds bounds) const {
  return with(key).numbers(key, bounds);
}

std::vector<std::string> Restored::strings(std::string_view key) const {
  return with(key).strings(key);
}

std::vector<AlgorithmStatistics::Row> Restored::rows(std::string_view key) const {
  std::vector<AlgorithmStatistics::Row> rows;
  for (const Restored& row : children(key)) {
    rows.push_back({row.string("name"), {}, row.string("note")});
    const Restored values = row.child("values");
    // Each look-up is linear.
    constexpr size_t kMaxColumns = 256;
    if (values.section_.json()->as<detail::Json::Object>()->size() > kMaxColumns) {
      row.fail("values", "has too many columns");
    }
    for (const auto& member : *values.section_.json()->as<detail::Json::Object>()) {
      rows.back().values[member.key] = values.number(member.key);
    }
  }
  return rows;
}

ConfigSection Restored::config(std::string_view key) const { return with(key).child(key); }

Restored Restored::child(std::string_view key) const { return {config(key), *source_}; }

std::vector<Restored> Restored::children(std::string_view key) const {
  std::vector<Restored> children;
  for (ConfigSection& child : with(key).children(key)) {
    children.emplace_back(std::move(child), *source_);
  }
  return children;
}

at::Tensor Restored::tensor(std::string_view key, std::optional<at::ScalarType> dtype) const {
  at::Tensor tensor = source_->tensor(string(key));
  if (!tensor.defined()) {
    fail(key, "names no tensor of the file");
  }
  if (dtype && tensor.scalar_type() != *dtype) {
    fail(key, c10::str("has the type ", tensor.scalar_type(), " instead of ", *dtype));
  }
  return tensor;
}

}  // namespace netfold
