#pragma once

#include <netfold/compression/checkpoint/saved.h>

namespace netfold {

/// Fields, as a checkpoint gives them back. A cheap handle.
///
/// The file is not trusted. Each getter throws an Error for a missing key or a wrong type, and a
/// restore function checks, with `fail`, whatever else it relies on.
class Restored {
 public:
  /// What fields refer to.
  class Source {
   public:
    virtual ~Source() = default;
    /// Undefined, and null, if the file has none.
    virtual at::Tensor tensor(const std::string& key) = 0;
    virtual std::shared_ptr<Hook> hook(int64_t index) = 0;
  };

  Restored(ConfigSection section, Source& source)
      : section_(std::move(section)), source_(&source) {}

  bool has(std::string_view key) const { return section_.has(key); }
  [[noreturn]] void fail(std::string_view key, std::string_view cause) const {
    section_.fail(key, cause);
  }

  bool boolean(std::string_view key) const;
  int64_t integer(std::string_view key, Bounds bounds = {}) const;
  /// Infinity and NaN come back too, where there are no bounds.
  double number(std::string_view key, Bounds bounds = {}) const;
  std::string string(std::string_view key) const;
  std::vector<int64_t> integers(std::string_view key, Bounds bounds = {}) const;
  std::vector<double> numbers(std::string_view key, Bounds bounds = {}) const;
  std::vector<std::string> strings(std::string_view key) const;
  std::vector<AlgorithmStatistics::Row> rows(std::string_view key) const;
  ConfigSection config(std::string_view key) const;
  Restored child(std::string_view key) const;
  std::vector<Restored> children(std::string_view key) const;

  /// A tensor on the model's device that is the caller's to keep.
  at::Tensor tensor(std::string_view key, std::optional<at::ScalarType> dtype = {}) const;
  /// Undefined if the key is absent.
  at::Tensor optional_tensor(std::string_view key, std::optional<at::ScalarType> dtype = {}) const {
    return has(key) ? tensor(key, dtype) : at::Tensor();
  }

  /// The same object as every other field and insertion point that held it gets.
  template <std::derived_from<Hook> T = Hook>
  std::shared_ptr<T> hook(std::string_view key) const {
    auto found = std::dynamic_pointer_cast<T>(source_->hook(integer(key)));
    if (!found) {
      fail(key, "names no hook of the right type");
    }
    return found;
  }

 private:
  const ConfigSection& with(std::string_view key) const;

  ConfigSection section_;
  Source* source_;
};

}  // namespace netfold
