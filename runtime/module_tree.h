#pragma once

#include <ATen/core/Tensor.h>
#include <netfold/graph/node.h>
#include <netfold/graph/scope.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace netfold {

/// A position in ModuleTree::modules().
using ModuleId = int32_t;
inline constexpr ModuleId kNoModule = -1;

/// A module at one of the paths by which the model holds it.
struct ModuleInfo {
  Scope scope;
  /// The front end's own object: a torch::nn::Module, a TorchScript object or a PyObject.
  const void* handle = nullptr;
  ModuleId parent = kNoModule;
  /// The first path to the same object. Its hooks are kept there.
  ModuleId canonical = kNoModule;
  bool has_children = false;
  /// Its own parameters and buffers.
  std::vector<WeightId> weights;

  /// It has weights and no submodules, like a convolution or a batch norm.
  bool is_weighted_layer() const { return !has_children && !weights.empty(); }
};

struct WeightInfo {
  /// Its first key in the model's state.
  std::string name;
  /// Undefined if the model no longer has it.
  at::Tensor tensor;
  bool is_parameter = false;
  /// Several, if it is tied or its module is shared.
  std::vector<ModuleId> owners;
  /// Its key in each of them.
  std::vector<std::string> keys;
  /// If defined, the model's code passes this tensor, and operators get `tensor` in its place.
  at::Tensor original;
};

/// The modules, parameters and buffers of a model, whichever front end it comes from.
class ModuleTree {
 public:
  ModuleTree();
  /// An empty tree in which weights will get the ids that their names have in this one.
  ModuleTree successor() const;

  /// Parents come before their children; the root has the parent kNoModule and no field.
  ModuleId add_module(ModuleId parent, std::string class_name, std::string field,
                      const void* handle);
  /// Passes over an undefined tensor.
  void add_weight(ModuleId owner, const std::string& field, const at::Tensor& tensor,
                  bool is_parameter);

  /// Makes `tensor` the weight. The tensor that was it so far still leads to it.
  void substitute(WeightId id, const at::Tensor& tensor);
  bool has_substitutes() const { return has_substitutes_; }

  /// Adds a test of whether the model has replaced modules or tensors since it was described.
  void watch(std::function<bool()> changed) { watches_.push_back(std::move(changed)); }
  bool is_stale() const {
    return std::ranges::any_of(watches_, [](const auto& changed) { return changed(); });
  }

  const std::vector<ModuleInfo>& modules() const { return modules_; }
  const std::vector<WeightInfo>& weights() const { return weights_; }

  /// The module with this scope or dotted path, or kNoModule.
  ModuleId find_module(const std::string& name) const;
  /// The same, but throws an Error that lists the nearest names.
  ModuleId module_named(const std::string& name, std::string_view function) const;
  /// The innermost registered module that `scope` lies in.
  ModuleId module_around(Scope scope) const;
  bool in_weighted_layer(const Scope& scope) const {
    return modules_[module_around(scope)].is_weighted_layer();
  }
  /// The path to `handle` that is nearest to its caller, or kNoModule.
  ModuleId resolve(const void* handle, const Scope& caller) const;
  WeightId find_weight(const std::string& name) const;
  WeightId weight_of(const at::Tensor& tensor) const;
  /// The weight whose memory `tensor` lies in, as `weight.data` does. Linear in the weights.
  WeightId weight_aliased_by(const at::Tensor& tensor) const;

 private:
  std::vector<ModuleInfo> modules_;
  std::vector<WeightInfo> weights_;
  std::vector<std::function<bool()>> watches_;
  bool has_substitutes_ = false;
  std::unordered_map<std::string, ModuleId> modules_by_name_;
  std::unordered_map<const void*, std::vector<ModuleId>> modules_by_handle_;
  std::unordered_map<std::string, WeightId> weights_by_name_;
  /// What every call looks up, in flat tables: after a large operator each pointer is a cache miss.
  struct ByAddress;
  std::shared_ptr<ByAddress> by_address_;
};

}  // namespace netfold
