#include <netfold/compression/checkpoint/detail/saved_examples.h>
#include <netfold/runtime/detail/recorder.h>

namespace netfold::detail {
namespace {

/// What the stand-ins of one file may hold in all, since the file has no bytes for them.
constexpr double kMaxElements = 1 << 24;
/// What a tensor costs besides its values, in the same unit.
constexpr double kOverhead = 1024;
constexpr std::array kDtypes{at::kFloat, at::kDouble, at::kHalf, at::kBFloat16, at::kLong,
                             at::kInt,   at::kShort,  at::kChar, at::kByte,     at::kBool};

double cost_of(c10::IntArrayRef shape) {
  double elements = 1;
  for (const int64_t size : shape) {
    elements *= static_cast<double>(std::max<int64_t>(size, 1));
  }
  return elements + kOverhead;
}

std::optional<Fields> describe(const c10::IValue& value, double& spent) {
  if (value.isNone() || (value.isTensor() && !value.toTensor().defined())) {
    return Fields();
  }
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    if (tensor.is_nested() || tensor.layout() != at::kStrided ||
        !std::ranges::contains(kDtypes, tensor.scalar_type())) {
      return std::nullopt;
    }
    spent += cost_of(tensor.sizes());
    return Fields{{"shape", tensor.sizes().vec()}, {"dtype", dtype_name(tensor.scalar_type())}};
  }
  if (value.isBool()) {
    return Fields{{"boolean", value.toBool()}};
  }
  if (value.isInt()) {
    return Fields{{"integer", value.toInt()}};
  }
  if (value.isDouble()) {
    return Fields{{"number", value.toDouble()}};
  }
  return value.isString() ? std::optional(Fields{{"string", value.toStringRef()}}) : std::nullopt;
}

std::optional<Fields> describe(const Example& example, double& spent) {
  std::vector<std::pair<std::optional<std::string>, c10::IValue>> values;
  for (const c10::IValue& value : example.args) {
    values.emplace_back(std::nullopt, value);
  }
  values.insert(values.end(), example.kwargs.begin(), example.kwargs.end());
  std::vector<Fields> arguments;
  for (const auto& [keyword, value] : values) {
    std::optional<Fields> argument = describe(value, spent);
    if (!argument || spent > kMaxElements) {
      return std::nullopt;
    }
    arguments.push_back(argument->add({"keyword", keyword}));
  }
  return Fields{{"arguments", std::move(arguments)}};
}

c10::IValue stand_in(const Restored& saved, at::Device device, double& spent) {
  if (saved.has("shape")) {
    const std::vector<int64_t> shape = saved.integers("shape", {.min = 0});
    const auto* dtype = std::ranges::find(kDtypes, saved.string("dtype"), dtype_name);
    spent += cost_of(shape);
    if (dtype == kDtypes.end() || spent > kMaxElements) {
      saved.fail("shape", "is too large, or has an unknown dtype");
    }
    return make_example(
               {{shape, *dtype, at::isFloatingType(*dtype) ? Filler::kRandom : Filler::kOnes}},
               device)
        .args[0];
  }
  if (saved.has("boolean")) {
    return saved.boolean("boolean");
  }
  if (saved.has("integer")) {
    return saved.integer("integer");
  }
  if (saved.has("number")) {
    return saved.number("number");
  }
  return saved.has("string") ? c10::IValue(saved.string("string")) : c10::IValue();
}

}  // namespace

std::vector<Fields> saved_examples(const Model& model, const std::vector<Example>& examples) {
  std::vector<Fields> list;
  double spent = 0;
  for (const Example& example : examples) {
    const std::optional<Example> plain = model.without_foreign(example);
    double after = spent;
    if (std::optional<Fields> fields = plain ? describe(*plain, after) : std::nullopt) {
      list.push_back(std::move(*fields));
      spent = after;
    } else if (list.empty()) {
      break;
    }
  }
  return list;
}

std::vector<Example> stand_in_examples(const std::vector<Restored>& saved, const Model& model,
                                       at::Device device) {
  std::vector<Example> examples;
  double spent = 0;
  for (const Restored& each : saved) {
    Example example;
    for (const Restored& argument : each.children("arguments")) {
      (argument.has("keyword") ? example.kwargs[argument.string("keyword")]
                               : example.args.emplace_back()) = stand_in(argument, device, spent);
    }
    examples.push_back(model.copy(example));
  }
  return examples;
}

}  // namespace netfold::detail
