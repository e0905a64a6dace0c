#include <ATen/ScalarOps.h>
#include <netfold/compression/capture/detail/step.h>

namespace netfold::detail::flat {
namespace {

template <typename T>
const T& held_as(const Arg& arg, const char* wanted) {
  TORCH_CHECK(arg.is<T>(), "an argument is not ", wanted);
  return std::get<T>(arg.held);
}

c10::OperatorHandle find_operator(const std::string& name) {
  const size_t dot = name.find('.');
  const auto found = c10::Dispatcher::singleton().findSchema(
      {name.substr(0, dot), dot == std::string::npos ? "" : name.substr(dot + 1)});
  TORCH_CHECK(found, "this process has no operator ", name);
  return *found;
}

using TensorOf = c10::function_ref<const at::Tensor&(ValueId)>;

c10::IValue to_ivalue(const Arg& arg, const c10::Type& type, Sizes sizes, TensorOf tensor_of) {
  using Kind = c10::TypeKind;
  const auto scalar = [&]() -> at::Scalar {
    if (arg.is<Size>()) {
      return arg.size().at(sizes);
    }
    return arg.is<bool>() ? at::Scalar(arg.flag()) : at::Scalar(arg.number());
  };
  switch (type.kind()) {
    case Kind::OptionalType:
      return arg.none() ? c10::IValue() : to_ivalue(arg, *type.containedType(0), sizes, tensor_of);
    case Kind::ListType: {
      c10::impl::GenericList items(type.containedType(0));
      for (const Arg& item : arg.list()) {
        items.push_back(to_ivalue(item, *type.containedType(0), sizes, tensor_of));
      }
      return items;
    }
    case Kind::TensorType:
      if (arg.is<ValueId>()) {
        return tensor_of(arg.value());
      }
      return arg.none() ? at::Tensor() : at::native::wrapped_scalar_tensor(scalar());
    case Kind::IntType:
      return arg.size().at(sizes);
    case Kind::FloatType:
      return scalar().toDouble();
    case Kind::BoolType:
      return arg.flag();
    case Kind::NumberType:
      return scalar();
    case Kind::StringType:
      return arg.text();

    default:
      TORCH_CHECK(false, "an argument has the type ", type.str());
  }
}

}  // namespace

ValueId Arg::value() const { return held_as<ValueId>(*this, "a tensor"); }
Size Arg::size() const { return held_as<Size>(*this, "an integer"); }
bool Arg::flag() const { return held_as<bool>(*this, "true or false"); }
const std::string& Arg::text() const { return held_as<std::string>(*this, "text"); }
const Arg::List& Arg::list() const { return held_as<List>(*this, "a list"); }

int64_t Arg::integer() const {
  if (!size().fixed()) {
    throw DynamicArgument("an argument is " + to_string(size()) + ", but must be fixed");
  }
  return size().constant;
}

double Arg::number() const {
  if (is<bool>()) {
    return flag() ? 1 : 0;
  }
  return is<Size>() ? static_cast<double>(integer()) : held_as<double>(*this, "a number");
}

std::vector<int64_t> Arg::integers() const {
  std::vector<int64_t> numbers;
  std::ranges::transform(list(), std::back_inserter(numbers), &Arg::integer);
  return numbers;
}

std::vector<int64_t> Arg::integers(size_t count) const {
  const std::vector<int64_t> numbers = integers();
  return numbers.size() == 1 ? std::vector(count, numbers[0]) : numbers;
}

bool is_among(std::string_view name, std::string_view names) {
  for (size_t start = 0; start < names.size();) {
    const size_t end = std::min(names.find(' ', start), names.size());
    if (names.substr(start, end - start) == name) {
      return true;
    }
    start = end + 1;
  }
  return false;
}

Step::Step(const std::string& name, Arg::List args, std::string address)
    : Step(find_operator(name), std::move(args), std::move(address)) {}

Step::Step(const c10::OperatorHandle& op, Arg::List given, std::string address)
    : op(op), args(std::move(given)), address(std::move(address)) {
  const auto& declared = op.schema().arguments();
  while (args.size() < declared.size() && declared[args.size()].default_value()) {
    args.push_back(to_arg(*declared[args.size()].default_value(), {}).value_or(Arg()));
  }
  TORCH_CHECK(args.size() == declared.size(), op.operator_name(), " takes ", declared.size(),
              " arguments");
}

std::string_view Step::name() const {
  const std::string_view full = op.operator_name().name;
  return full.starts_with("aten::") ? full.substr(std::strlen("aten::")) : full;
}

const Arg& Step::operator[](std::string_view argument) const {
  static const Arg none;
  const auto index = op.schema().argumentIndexWithName(argument);
  return index ? args[*index] : none;
}

std::vector<ValueId> Step::inputs() const {
  std::vector<ValueId> values;
  for (const Arg& arg : args) {
    arg.for_each<ValueId>([&](ValueId value) { values.push_back(value); });
  }
  return values;
}

bool Step::is_random() const {
  const auto is_off = [this](std::string_view name) {
    return (*this)[name] == Arg(false) || (*this)[name] == Arg(0.0);
  };
  return op.hasTag(at::Tag::nondeterministic_seeded) && !is_off("train") && !is_off("training") &&
         !is_off("dropout_p");
}

bool Step::is_fixed() const {
  bool fixed = !is_random();
  for (const Arg& arg : args) {
    arg.for_each<Size>([&](const Size& size) { fixed = fixed && size.fixed(); });
  }
  return fixed;
}

std::optional<Arg> to_arg(const c10::IValue& value,
                          c10::function_ref<ValueId(const at::Tensor&)> value_of) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (tensor.defined() && tensor.unsafeGetTensorImpl()->is_wrapped_number()) {
      return to_arg(tensor.item(), value_of);
    }
    return tensor.defined() ? Arg(value_of(tensor)) : Arg();
  }
  if (value.isList()) {
    Arg::List items;
    for (const c10::IValue& item : value.toListRef()) {
      std::optional<Arg> converted = to_arg(item, value_of);
      if (!converted) {
        return std::nullopt;
      }
      items.push_back(std::move(*converted));
    }
    return items;
  }
  if (value.isNone()) return Arg();
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  if (value.isString()) return value.toStringRef();
  if (value.isDevice()) return std::string("cpu");
  return std::nullopt;
}

std::vector<at::Tensor> call(const Step& step, Sizes sizes, at::Device device, TensorOf tensor_of) {
  const auto& declared = step.op.schema().arguments();
  c10::Stack stack;
  stack.reserve(declared.size());
  for (size_t i = 0; i < declared.size(); ++i) {
    const c10::Type& type = *declared[i].type();
    const bool is_device =
        (type.kind() == c10::TypeKind::OptionalType ? *type.containedType(0) : type).kind() ==
        c10::TypeKind::DeviceObjType;
    stack.push_back(is_device ? device : to_ivalue(step.args[i], type, sizes, tensor_of));
  }
  step.op.callBoxed(stack);
  return tensors_in(stack);
}

std::vector<at::Tensor> tensors_in(std::span<const c10::IValue> values) {
  std::vector<at::Tensor> tensors;
  for (const c10::IValue& value : values) {
    if (value.isList()) {
      std::ranges::move(tensors_in(value.toListRef()), std::back_inserter(tensors));
    } else if (value.isTensor() && value.toTensor().defined()) {
      tensors.push_back(value.toTensor());
    }
  }
  return tensors;
}

}  // namespace netfold::detail::flat
