#include <ATen/core/dispatch/Dispatcher.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/operators/detail/builtin.h>
#include <netfold/runtime/operators/detail/channel_parts.h>
#include <netfold/runtime/operators/detail/formulas.h>
#include <netfold/runtime/operators/operator_table.h>

#include <algorithm>
#include <atomic>
#include <deque>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>
#include <utility>

namespace netfold {
namespace {

/// Entries are only ever appended, so a replaced one outlives the graphs that point to it.
class Registry {
 public:
  static Registry& instance() {
    // Never destroyed: networks with static lifetime read their entries while the process exits.
    static auto* const registry = new Registry;
    return *registry;
  }

  void add(const std::string& name, OperatorInfo info) {
    const std::unique_lock lock(mutex_);
    by_name_[name] = &entries_.emplace_back(std::move(info));
    ++version_;
  }

  const OperatorInfo* find(const std::string& name) const {
    const std::shared_lock lock(mutex_);
    const auto found = by_name_.find(name);
    return found == by_name_.end() ? nullptr : found->second;
  }

  uint64_t version() const { return version_; }

 private:
  Registry() {
    for (auto& [name, info] : detail::builtin_operators()) {
      add(name, std::move(info));
    }
  }

  mutable std::shared_mutex mutex_;
  std::deque<OperatorInfo> entries_;
  std::unordered_map<std::string, const OperatorInfo*> by_name_;
  std::atomic<uint64_t> version_ = 0;
};

bool may_hold_tensor(const c10::TypePtr& type) {
  const auto kind = type->kind();
  return kind == c10::TypeKind::TensorType || kind == c10::TypeKind::AnyType ||
         kind == c10::TypeKind::ClassType ||
         std::ranges::any_of(type->containedTypes(), may_hold_tensor);
}

bool returns_tensor(const c10::FunctionSchema& schema) {
  return !schema.returns().empty() && may_hold_tensor(schema.returns()[0].type());
}

bool is_view(const c10::FunctionSchema& schema) {
  const auto aliases = [](const c10::Argument& value) { return value.alias_info() != nullptr; };
  return returns_tensor(schema) && !schema.is_mutable() && !schema.arguments().empty() &&
         aliases(schema.arguments()[0]) && std::ranges::all_of(schema.returns(), aliases);
}

bool is_factory(const c10::FunctionSchema& schema) {
  return returns_tensor(schema) &&
         std::ranges::none_of(schema.arguments(), [](const c10::Argument& argument) {
           return !argument.is_out() && may_hold_tensor(argument.type());
         });
}

bool has_tag(const c10::FunctionSchema& schema, at::Tag tag) {
  const auto handle = c10::Dispatcher::singleton().findSchema(schema.operator_name());
  return handle && handle->hasTag(tag);
}

struct InferredEntries {
  OperatorInfo view{.metatype = Metatype::kView, .work = detail::no_work};
  OperatorInfo view_copy{.metatype = Metatype::kMove, .work = detail::no_work};
  OperatorInfo pointwise{.metatype = Metatype::kPointwise,
                         .work = detail::per_output(1),
                         .channels = detail::elementwise_channels};
  OperatorInfo factory{.metatype = Metatype::kFactory, .work = detail::no_work};
  OperatorInfo unknown;
};

const OperatorInfo& infer(const c10::FunctionSchema& schema) {
  static const auto* const inferred = new InferredEntries;
  if (is_view(schema) || (returns_tensor(schema) && has_tag(schema, at::Tag::inplace_view))) {
    return inferred->view;
  }
  if (has_tag(schema, at::Tag::view_copy)) {
    return inferred->view_copy;
  }
  if (returns_tensor(schema) && has_tag(schema, at::Tag::pointwise)) {
    return inferred->pointwise;
  }
  return is_factory(schema) ? inferred->factory : inferred->unknown;
}

}  // namespace

const c10::IValue& OperatorCall::argument(std::string_view name) const {
  static const c10::IValue none;
  const auto& declared = schema.arguments();
  for (size_t i = 0; i < std::min(declared.size(), arguments.size()); ++i) {
    if (declared[i].name() == name) {
      return arguments[i];
    }
  }
  return none;
}

std::string operator_name(const c10::FunctionSchema& schema) {
  constexpr std::string_view kAten = "aten::";
  std::string name = schema.name();
  if (name.starts_with(kAten)) {
    name.erase(0, kAten.size());
  }
  if (name.ends_with("__")) {
    if (name.starts_with("__i") && schema.is_mutable()) {
      name.erase(2, 1);
    }
  } else if (name.ends_with('_')) {
    name.pop_back();
  }
  return name;
}

void register_operator(const std::string& name, OperatorInfo info) {
  const bool in_place = name.ends_with('_') && !name.ends_with("__");
  if (name.empty() || name.starts_with("aten::") || name.contains('.') || in_place) {
    throw Error("register_operator",
                "\"" + name +
                    "\" is not a name that addresses use. Leave out \"aten::\", the overload and "
                    "the underscore of an in-place form, as in \"add\" or \"torchvision::nms\".");
  }
  Registry::instance().add(name, std::move(info));
}

const OperatorInfo& operator_info(const c10::FunctionSchema& schema) {
  const OperatorInfo* entry = Registry::instance().find(operator_name(schema));
  return entry != nullptr ? *entry : infer(schema);
}

uint64_t operator_table_version() { return Registry::instance().version(); }

}  // namespace netfold
