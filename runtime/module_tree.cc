#include <absl/container/flat_hash_map.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/module_tree.h>

namespace netfold {
namespace {

constexpr size_t kMaxModules = 1'000'000;

template <typename Map, typename Key>
int32_t find_id(const Map& map, const Key& key) {
  const auto found = map.find(key);
  return found == map.end() ? -1 : found->second;
}

}  // namespace

struct ModuleTree::ByAddress {
  /// kNoModule for a module that has several paths.
  absl::flat_hash_map<const void*, ModuleId> modules;
  absl::flat_hash_map<const void*, WeightId> weights;
};

ModuleTree::ModuleTree() : by_address_(std::make_shared<ByAddress>()) {}

ModuleTree ModuleTree::successor() const {
  ModuleTree next;
  next.weights_by_name_ = weights_by_name_;
  for (const WeightInfo& weight : weights_) {
    next.weights_.emplace_back().name = weight.name;
  }
  return next;
}

ModuleId ModuleTree::add_module(ModuleId parent, std::string class_name, std::string field,
                                const void* handle) {
  if (modules_.size() >= kMaxModules) {
    throw Error("wrap", "the model has more than " + std::to_string(kMaxModules) + " modules.");
  }
  const auto id = static_cast<ModuleId>(modules_.size());
  const Scope above = parent == kNoModule ? Scope() : modules_.at(parent).scope;
  const Scope scope = above.child(std::move(class_name), std::move(field));
  auto& paths = modules_by_handle_[handle];
  paths.push_back(id);
  by_address_->modules[handle] = paths.size() == 1 ? id : kNoModule;
  modules_.push_back({scope, handle, parent, paths.front(), false, {}});
  if (parent != kNoModule) {
    modules_[parent].has_children = true;
  }
  modules_by_name_.emplace(scope.str(), id);
  modules_by_name_.emplace(scope.path(), id);
  return id;
}

void ModuleTree::add_weight(ModuleId owner, const std::string& field, const at::Tensor& tensor,
                            bool is_parameter) {
  if (!tensor.defined()) {
    return;
  }
  const std::string& path = modules_.at(owner).scope.path();
  const std::string name = path.empty() ? field : path + "." + field;
  WeightId id = weight_of(tensor);
  id = id == kNoWeight ? find_weight(name) : id;
  if (id == kNoWeight) {
    id = static_cast<WeightId>(weights_.size());
    weights_.emplace_back().name = name;
  }
  WeightInfo& weight = weights_[id];
  if (!weight.tensor.defined()) {
    weight.tensor = tensor;
    weight.is_parameter = is_parameter;
  }
  weight.owners.push_back(owner);
  weight.keys.push_back(name);
  modules_[owner].weights.push_back(id);
  weights_by_name_[name] = id;
  by_address_->weights.emplace(tensor.unsafeGetTensorImpl(), id);
}

void ModuleTree::substitute(WeightId id, const at::Tensor& tensor) {
  WeightInfo& weight = weights_.at(id);
  weight.original = std::exchange(weight.tensor, tensor);
  by_address_->weights.emplace(tensor.unsafeGetTensorImpl(), id);
  has_substitutes_ = true;
}

ModuleId ModuleTree::find_module(const std::string& name) const {
  return find_id(modules_by_name_, name);
}

ModuleId ModuleTree::module_named(const std::string& name, std::string_view function) const {
  if (const ModuleId found = find_module(name); found != kNoModule) {
    return found;
  }
  const bool wants_scope = name.contains('/');
  std::vector<std::string> names;
  names.reserve(modules_.size());
  for (const ModuleInfo& module : modules_) {
    names.push_back(wants_scope ? module.scope.str() : module.scope.path());
  }
  throw Error(function, "the model has no module \"" + name + "\"." + nearest_names(name, names));
}

ModuleId ModuleTree::module_around(Scope scope) const {
  while (!scope.empty() && find_module(scope.str()) == kNoModule) {
    scope = scope.parent();
  }
  return scope.empty() ? 0 : find_module(scope.str());
}

ModuleId ModuleTree::resolve(const void* handle, const Scope& caller) const {
  if (const ModuleId only = find_id(by_address_->modules, handle); only != kNoModule) {
    return only;
  }
  const auto found = modules_by_handle_.find(handle);
  if (found == modules_by_handle_.end()) {
    return kNoModule;
  }
  const std::vector<ModuleId>& paths = found->second;

  for (Scope above = caller; !above.empty(); above = above.parent()) {
    ModuleId nearest = kNoModule;
    for (const ModuleId path : paths) {
      const Scope& scope = modules_[path].scope;
      if (above.contains(scope) &&
          (nearest == kNoModule || scope.depth() < modules_[nearest].scope.depth())) {
        nearest = path;
      }
    }
    if (nearest != kNoModule) {
      return nearest;
    }
  }
  return paths.front();
}

WeightId ModuleTree::find_weight(const std::string& name) const {
  return find_id(weights_by_name_, name);
}

WeightId ModuleTree::weight_of(const at::Tensor& tensor) const {
  return find_id(by_address_->weights, tensor.unsafeGetTensorImpl());
}

WeightId ModuleTree::weight_aliased_by(const at::Tensor& tensor) const {
  if (!tensor.has_storage() || tensor.storage().use_count() == 1 || tensor.is_nested()) {
    return kNoWeight;
  }
  // Weights may share one flat buffer, so the offset decides among them.
  const auto lies_in = [&](const at::Tensor& weight) {
    return weight.defined() && weight.has_storage() && weight.is_alias_of(tensor) &&
           tensor.storage_offset() >= weight.storage_offset() &&
           tensor.storage_offset() < weight.storage_offset() + weight.numel();
  };
  for (WeightId id = 0; std::cmp_less(id, weights_.size()); ++id) {
    if (lies_in(weights_[id].tensor) || lies_in(weights_[id].original)) {
      return id;
    }
  }
  return kNoWeight;
}

}  // namespace netfold
