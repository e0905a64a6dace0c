#include <netfold/graph/error.h>
#include <netfold/runtime/models/map_tensors.h>

namespace netfold::detail {

TensorMap tensor_copier() {
  return
      [copies = std::unordered_map<const void*, at::Tensor>()](const at::Tensor& tensor) mutable {
        at::Tensor& copy = copies[tensor.unsafeGetTensorImpl()];
        if (!copy.defined() && tensor.defined()) {
          copy = tensor.detach().clone();
        }
        return copy;
      };
}

namespace {

constexpr int kMaxDepth = 100;

c10::IValue map_at_depth(const c10::IValue& value, const TensorMap& map, int depth) {
  if (depth > kMaxDepth) {
    throw Error("Network", "an argument or a result nests more than " + std::to_string(kMaxDepth) +
                               " deep. Does a container hold itself?");
  }
  if (value.isTensor()) {
    return value.toTensor().defined() ? c10::IValue(map(value.toTensor())) : value;
  }
  bool changed = false;
  const auto mapped = [&](const c10::IValue& item) {
    c10::IValue result = map_at_depth(item, map, depth + 1);
    changed = changed || (result.isPtrType() && !result.isSameIdentity(item));
    return result;
  };
  if (value.isTuple()) {
    std::vector<c10::IValue> items;
    std::ranges::transform(value.toTupleRef().elements(), std::back_inserter(items), mapped);
    return changed ? c10::ivalue::Tuple::createNamed(std::move(items), value.toTupleRef().type())
                   : value;
  }
  if (value.isList()) {
    c10::impl::GenericList items(value.toList().elementType());
    std::ranges::for_each(value.toListRef(),
                          [&](const auto& item) { items.push_back(mapped(item)); });
    return changed ? c10::IValue(items) : value;
  }
  if (value.isGenericDict()) {
    const c10::impl::GenericDict items = value.toGenericDict().copy();
    for (const auto& item : items) {
      item.setValue(mapped(item.value()));
    }
    return changed ? c10::IValue(items) : value;
  }
  return value;
}

}  // namespace

c10::IValue map_tensors(const c10::IValue& value, const TensorMap& map) {
  return map_at_depth(value, map, 0);
}

}  // namespace netfold::detail
