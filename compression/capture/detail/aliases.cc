#include <netfold/compression/capture/detail/aliases.h>

namespace netfold::detail::flat {
namespace {

std::vector<int64_t> layout_of(const at::Tensor& tensor) {
  std::vector<int64_t> layout{static_cast<int64_t>(tensor.scalar_type()), tensor.storage_offset()};
  layout.insert(layout.end(), tensor.sizes().begin(), tensor.sizes().end());
  layout.insert(layout.end(), tensor.strides().begin(), tensor.strides().end());
  return layout;
}

}  // namespace

std::optional<ValueId> Aliases::read(const at::Tensor& tensor) {
  if (!tensors_.contains(tensor.unsafeGetTensorImpl())) {
    const auto storage = storages_.find(storage_of(tensor));
    if (storage == storages_.end()) {
      // TorchScript makes such tensors of sizes, which must be free to follow the dynamic ones.
      const bool is_count = tensor.dim() == 0 && tensor.scalar_type() == at::kLong;
      add(tensor,
          is_count
              ? program_.append({"aten::full", {Dimensions(), tensor.item<int64_t>(), at::kLong}},
                                Value::of(tensor))
              : program_.add_constant(tensor),
          Memory::kForeign);
    } else {
      const auto& layouts = storage->second.layouts;
      const auto same = std::ranges::find(layouts, layout_of(tensor),
                                          [](auto& each) -> auto& { return each.first; });
      if (same != layouts.end()) {
        remember(tensor, std::shared_ptr(same->second));
      } else if (program_[layouts[0].second->value].constant.defined() &&
                 layouts[0].second->block->memory == Memory::kForeign) {
        add(tensor, program_.add_constant(tensor), Memory::kForeign);
      } else {
        return std::nullopt;
      }
    }
  }
  Alias& alias = *tensors_.at(tensor.unsafeGetTensorImpl()).alias;
  if (alias.block->memory == Memory::kBlank) {
    alias.block->memory = Memory::kOwn;
    if (tensor.any().item<bool>()) {
      alias.value = program_.add_constant(tensor.clone());
    }
  }
  return refresh(alias);
}

void Aliases::add(const at::Tensor& tensor, ValueId value, Memory memory) {
  if (const auto shared = storages_.find(storage_of(tensor)); shared != storages_.end()) {
    shared->second.layouts[0].second->block->memory = memory = Memory::kForeign;
  }
  remember(tensor, std::make_shared<Alias>(Alias{value, std::make_shared<Block>(Block{memory})}));
}

void Aliases::add_view(const at::Tensor& view, const at::Tensor& base, const Step* step) {
  const std::shared_ptr<Alias> shown = tensors_.at(base.unsafeGetTensorImpl()).alias;
  remember(view, step == nullptr
                     ? shown
                     : std::make_shared<Alias>(Alias{step->result(), shown->block,
                                                     shown->block->version, shown, *step}));
}

bool Aliases::write(const at::Tensor& tensor, ValueId value, const std::string& address) {
  Alias& alias = *tensors_.at(tensor.unsafeGetTensorImpl()).alias;
  if (alias.block->memory == Memory::kForeign) {
    return false;
  }
  assign(alias, value, address);
  return true;
}

void Aliases::remember(const at::Tensor& tensor, const std::shared_ptr<Alias>& alias) {
  tensors_.insert_or_assign(tensor.unsafeGetTensorImpl(),
                            Known{WeakTensor(tensor.getIntrusivePtr()), alias});
  storages_.try_emplace(storage_of(tensor), Storage{weak_storage(tensor)})
      .first->second.layouts.emplace_back(layout_of(tensor), alias);
}

ValueId Aliases::refresh(Alias& alias) {
  if (alias.version != alias.block->version) {
    Step step = *alias.view;
    step.args[0] = refresh(*alias.base);
    alias.value = program_.append(std::move(step), program_[alias.value]);
    alias.version = alias.block->version;
  }
  return alias.value;
}

void Aliases::assign(Alias& alias, ValueId value, const std::string& address) {
  if (alias.base) {
    assign(*alias.base, merge_into_base(alias, value, address), address);
  } else {
    ++alias.block->version;
  }
  alias.value = value;
  alias.version = alias.block->version;
}

ValueId Aliases::merge_into_base(const Alias& alias, ValueId value, const std::string& address) {
  const ValueId base = refresh(*alias.base);
  const Value& whole = program_[base];
  if (alias.view->is("reshape")) {
    return program_.append({"aten::reshape", {value, whole.shape}, address}, whole);
  }
  // The same view of the elements' numbers says where each value belongs.
  int64_t count = 1;
  for (const Size& size : whole.shape) {
    count *= size.constant;
  }
  const ValueId numbers = program_.append({"aten::arange", {count}, address}, {at::kLong, {count}});
  Step view = *alias.view;
  view.args[0] =
      program_.append({"aten::reshape", {numbers, whole.shape}, address}, {at::kLong, whole.shape});
  const ValueId places = program_.append(std::move(view), {at::kLong, program_[value].shape});
  return program_.append({"aten::put", {base, places, value}, address}, whole);
}

}  // namespace netfold::detail::flat
