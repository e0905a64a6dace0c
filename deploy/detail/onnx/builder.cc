#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/scalar_tensor.h>
#include <ATen/ops/tensor.h>
#include <netfold/compression/capture/detail/interpreter.h>
#include <netfold/compression/weight_compression/detail/packed_matrix.h>
#include <netfold/deploy/detail/onnx/builder.h>

namespace netfold::detail::flat {
namespace {

constexpr size_t kLargestShared = 1 << 16;

std::string_view bytes_of(const at::Tensor& contiguous) {
  return {static_cast<const char*>(contiguous.const_data_ptr()), contiguous.nbytes()};
}

}  // namespace

int64_t onnx_type(at::ScalarType dtype) {
  static const std::map<at::ScalarType, int64_t> types{
      {at::kFloat, 1}, {at::kByte, 2}, {at::kChar, 3},  {at::kShort, 5},   {at::kInt, 6},
      {at::kLong, 7},  {at::kBool, 9}, {at::kHalf, 10}, {at::kDouble, 11}, {at::kBFloat16, 16}};
  TORCH_CHECK(types.contains(dtype), "tensors of the type ", dtype, " cannot be exported");
  return types.at(dtype);
}

Builder::Builder(const FlatProgram& program) : program(program), wiring(program), names_(program) {
  if (std::ranges::any_of(program.steps, [](const Step& step) { return step.is(kUnpack); })) {
    model_.opset = kBlockedOpset;
  }
  for (const auto& [name, value] : program.inputs) {
    model_.inputs.push_back(describe(names_[value] = unique(name), program[value]));
  }
  for (const auto& [name, value] : program.outputs) {
    model_.outputs.push_back(describe(unique(name), program[value]));
  }
}

Name Builder::operator()(const std::string& op, Names inputs, OnnxAttributes attributes) {
  return add(op, std::move(inputs), 1, std::move(attributes))[0];
}

Names Builder::add(const std::string& op, Names inputs, size_t outputs, OnnxAttributes attributes) {
  while (!inputs.empty() && inputs.back().empty()) {
    inputs.pop_back();
  }
  OnnxNode node{op, std::move(inputs), Names(outputs), std::move(attributes)};
  std::ranges::generate(node.outputs, [this] { return fresh(); });
  if (!address_.empty() && !op.ends_with("uantizeLinear")) {
    const int earlier = node_names_[address_]++;
    node.name = std::exchange(address_, "") + (earlier == 0 ? "" : absl::StrCat("#", earlier));
  }
  if (model_.opset == kBlockedOpset) {
    upgrade(node);
  }
  return model_.nodes.emplace_back(std::move(node)).outputs;
}

void Builder::upgrade(OnnxNode& node) {
  if (node.op.starts_with("Reduce") && node.attributes.contains("axes")) {
    node.inputs.push_back(sizes(std::get<Integers>(node.attributes.extract("axes").mapped())));
  } else if (node.op == "Split" && node.inputs.size() == 1) {
    node.attributes["num_outputs"] = static_cast<int64_t>(node.outputs.size());
  }
}

Name Builder::operator[](const Arg& tensor) {
  if (tensor.none()) {
    return "";
  }
  if (names_[tensor.value()].empty()) {
    names_[tensor.value()] = constant(program[tensor].constant);
  }
  return names_[tensor.value()];
}

Name Builder::as(const Arg& arg, at::ScalarType dtype) {
  if (arg.none()) {
    return "";
  }
  if (arg.is<ValueId>()) {
    return cast((*this)[arg], program[arg].dtype, dtype);
  }
  if (arg.is<Size>() && !arg.size().fixed()) {
    return cast((*this)("Squeeze", {dynamic_size(arg.size())}), at::kLong, dtype);
  }
  const at::Tensor number = arg.is<Size>() ? at::scalar_tensor(arg.integer(), at::kLong)
                                           : at::scalar_tensor(arg.number(), at::kDouble);
  return constant(number.to(dtype));
}

Name Builder::cast(const Name& name, at::ScalarType from, at::ScalarType to) {
  return from == to ? name : (*this)("Cast", {name}, {{"to", onnx_type(to)}});
}

Name Builder::constant(const at::Tensor& tensor) {
  if (tensor.nbytes() > kLargestShared) {
    return own_constant(tensor);
  }
  Name& name = small_constants_[flat::describe(Value::of(tensor)) +
                                std::string(bytes_of(tensor.contiguous()))];
  return name = name.empty() ? own_constant(tensor) : name;
}

Name Builder::own_constant(const at::Tensor& tensor) {
  const at::Tensor& dense = tensors_.emplace_back(tensor.contiguous());
  return model_.weights
      .emplace_back(OnnxWeight{describe(fresh(), Value::of(dense)), bytes_of(dense)})
      .value.name;
}

Name Builder::int4_constant(const at::Tensor& values) {
  constexpr int32_t kInt4 = 22;
  const at::Tensor pairs =
      at::constant_pad_nd(values.flatten().bitwise_and(15).to(at::kByte), {0, values.numel() % 2})
          .view({-1, 2});
  const Name name = own_constant(pairs.select(1, 0).add(pairs.select(1, 1), 16));
  OnnxValue& described = model_.weights.back().value = describe(name, Value::of(values));
  described.type = kInt4;
  return name;
}

Name Builder::sizes(const Arg& list) {
  const auto is_fixed = [](const Arg& item) { return item.size().fixed(); };
  if (std::ranges::all_of(list.list(), is_fixed)) {
    return constant(at::tensor(list.integers(), at::kLong));
  }
  Names parts;
  for (const Arg& item : list.list()) {
    parts.push_back(is_fixed(item) ? sizes(Arg::List{item}) : dynamic_size(item.size()));
  }
  return parts.size() == 1 ? parts[0] : concat(parts, 0);
}

Name Builder::length(const Name& tensor, int64_t axis) {
  return (*this)("Gather", {(*this)("Shape", {tensor}), sizes(Integers{axis})});
}

Name Builder::dynamic_size(const Size& size) {
  TORCH_CHECK(size.known(), "a size is not linear in the dynamic ones");
  if (const auto known = dynamic_sizes_.find(to_string(size)); known != dynamic_sizes_.end()) {
    return known->second;
  }
  Name name;
  for (const Terminal& input : program.inputs) {
    const Dimensions& shape = program[input.value].shape;
    if (const auto axis = std::ranges::find(shape, size); axis != shape.end() && name.empty()) {
      name = length(names_[input.value], axis - shape.begin());
    }
  }
  if (name.empty()) {
    const auto add_term = [&](int64_t factor, const std::vector<Size>& symbols) {
      Name term = factor == 1 && !symbols.empty() ? "" : sizes(Integers{factor});
      for (const Size& symbol : factor == 0 ? std::vector<Size>() : symbols) {
        term = term.empty() ? dynamic_size(symbol) : (*this)("Mul", {term, dynamic_size(symbol)});
      }
      name = factor == 0 ? name : (name.empty() ? term : (*this)("Add", {name, term}));
    };
    add_term(size.both, {kBatch, kSequence});
    add_term(size.batch, {kBatch});
    add_term(size.sequence, {kSequence});
    add_term(size.constant, {});
  }
  return dynamic_sizes_[to_string(size)] = name;
}

Name Builder::reshape(const Name& tensor, Dimensions shape) {
  const auto is_open = [](const Size& size) { return !size.fixed() || size == -1; };
  const bool empty = std::ranges::contains(shape, Size(0));
  if (std::ranges::count_if(shape, is_open) == 1 && !empty) {
    *std::ranges::find_if(shape, is_open) = -1;
  }
  return (*this)("Reshape", {tensor, sizes(shape)},
                 empty ? OnnxAttributes{{"allowzero", 1}} : OnnxAttributes());
}

Name Builder::slice(const Name& tensor, int64_t axis, Size start, Size end, Size step) {
  const auto one = [this](Size size) { return sizes(Dimensions{size}); };
  return (*this)("Slice", {tensor, one(start), one(end), one(axis), step == 1 ? "" : one(step)});
}

void Builder::begin(const Step& step) { address_ = step.address; }

void Builder::bind(const Step& step, const Names& results) {
  for (size_t i = 0; i < step.results.size(); ++i) {
    names_[step.results[i]] = results.at(i);
  }
  address_.clear();
}

void Builder::rename(ValueId value, const std::string& wanted) {
  renamed_[names_[value]] = unique(wanted);
}

OnnxModel Builder::finish() {
  absl::flat_hash_set<Name> needed;
  for (size_t i = 0; i < program.outputs.size(); ++i) {
    model_.nodes.push_back(
        {"Identity", {(*this)[program.outputs[i].value]}, {model_.outputs[i].name}});
    needed.insert(model_.outputs[i].name);
  }
  std::vector<OnnxNode> kept;
  for (auto node = model_.nodes.rbegin(); node != model_.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs,
                             [&](const Name& name) { return needed.contains(name); })) {
      continue;
    }
    needed.insert(node->inputs.begin(), node->inputs.end());
    for (Names* names : {&node->inputs, &node->outputs}) {
      for (Name& name : *names) {
        name = renamed_.contains(name) ? renamed_[name] : name;
      }
    }
    kept.push_back(std::move(*node));
  }
  model_.nodes.assign(kept.rbegin(), kept.rend());
  std::erase_if(model_.weights,
                [&](const OnnxWeight& weight) { return !needed.contains(weight.value.name); });
  return std::move(model_);
}

Name Builder::fresh() { return unique(std::to_string(count_++).insert(0, "t")); }

Name Builder::unique(Name wanted) {
  while (!taken_.insert(wanted).second) {
    wanted += "_";
  }
  return wanted;
}

OnnxValue Builder::describe(const Name& name, const Value& value) const {
  OnnxValue described{name, static_cast<int32_t>(onnx_type(value.dtype))};
  for (const Size& size : value.shape) {
    if (size.fixed()) {
      described.shape.emplace_back(size.constant);
    } else {
      described.shape.emplace_back(size.known() ? to_string(size) : "");
    }
  }
  return described;
}

}  // namespace netfold::detail::flat
