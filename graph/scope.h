#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

namespace netfold {

/// The path of module calls that leads to an operator: `Net/ModuleList[ml]/Conv2d[1]`.
///
/// An immutable handle: cheap to copy and to compare, and safe to share between threads. The
/// default scope is empty and contains every other.
class Scope {
 public:
  Scope() = default;

  /// This scope with one more element. The root, and a module that is not registered anywhere, have
  /// no field.
  Scope child(std::string class_name, std::string field = "") const;
  /// This scope without its last element; the empty scope is its own parent.
  Scope parent() const;

  bool empty() const { return last_ == nullptr; }
  int depth() const { return element().depth; }
  const std::string& class_name() const { return element().class_name; }
  const std::string& field() const { return element().field; }
  /// `Net/ModuleList[ml]/Conv2d[1]`
  const std::string& str() const { return element().text; }
  /// The fields alone, as in a state dict: `ml.1`. Empty for the root.
  const std::string& path() const { return element().path; }
  uint64_t hash() const { return element().hash; }

  /// True if `other` is this scope or lies below it.
  bool contains(const Scope& other) const;
  bool operator==(const Scope& other) const { return hash() == other.hash(); }

 private:
  struct Element {
    std::shared_ptr<const Element> parent;
    std::string class_name;
    std::string field;
    std::string text;
    std::string path;
    uint64_t hash = 0;
    int depth = 0;
  };

  const Element& element() const { return last_ ? *last_ : no_element(); }
  static const Element& no_element();

  std::shared_ptr<const Element> last_;
};

/// The label of the `index`th call of `op` in `scope`: `Net/Conv2d[stem]/conv2d_0`.
std::string make_address(const Scope& scope, std::string_view op, int64_t index);

/// A C++ or TorchScript class name as scopes show it: `torch::nn::Conv2dImpl` gives `Conv2d`.
std::string plain_class_name(std::string_view qualified);

}  // namespace netfold
