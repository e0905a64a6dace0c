#include <netfold/compression/capture/detail/interpreter.h>
#include <netfold/compression/capture/detail/rounding.h>
#include <netfold/compression/checkpoint/safetensors.h>
#include <netfold/compression/config/detail/json.h>
#include <netfold/deploy/detail/program_file.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/cause.h>
#include <netfold/runtime/detail/recorder.h>
#include <netfold/runtime/operators/operator_table.h>

#include <nlohmann/json.hpp>

namespace netfold::detail::flat {
namespace {

using nlohmann::json;

constexpr const char* kProgramKey = "netfold.program";
constexpr const char* kVersionKey = "netfold.program.version";
constexpr const char* kVersion = "1";
constexpr size_t kDeepest = 9;

/// Refuses bad syntax, and a text beyond the limits, before nlohmann's parser is given it.
void check_text(const std::string& text, std::string_view function, const std::string& source) {
  parse_json(text, {.function = function, .source = source, .max_depth = kDeepest});
}

bool holds_only_tensors(const c10::Argument& result) {
  return result.type()->kind() == c10::TypeKind::TensorType ||
         (result.type()->kind() == c10::TypeKind::ListType &&
          result.type()->containedType(0)->kind() == c10::TypeKind::TensorType);
}

/// A file is data, so it may only compute tensors from tensors. That leaves out operators that
/// reach files or raw memory, and LibTorch's private ones, many of which trust their arguments.
bool is_admitted(const Step& step) {
  if (step.is(kQuantize) || step.is(kDequantize)) {
    return true;
  }
  const c10::FunctionSchema& schema = step.op.schema();
  const Metatype type = operator_info(schema).metatype;
  const std::string_view name = step.name();
  const bool is_private =
      name.starts_with('_') && !name.ends_with("__") &&
      !step.is(
          "_softmax _log_softmax _safe_softmax _adaptive_avg_pool2d _weight_norm "
          "_upsample_nearest_exact2d _upsample_bilinear2d_aa _upsample_bicubic2d_aa");
  const bool is_plain_factory =
      step.is(
          "full arange linspace logspace eye rand randn randint randperm rand_like "
          "randn_like randint_like") ||
      name.ends_with("_window");
  return type != Metatype::kUnknown && type != Metatype::kQuery && !schema.is_mutable() &&
         !is_private && (type != Metatype::kFactory || is_plain_factory) &&
         !name.starts_with("as_strided") && !name.starts_with("unsafe_") &&
         !name.starts_with("resize") && !step.is("set set_data") && !schema.returns().empty() &&
         std::ranges::all_of(schema.returns(), holds_only_tensors);
}

std::string full_name(const Step& step) { return c10::toString(step.op.operator_name()); }

json to_json(const Size& size) {
  return size.fixed() ? json(size.constant)
                      : json{{"size", {size.constant, size.batch, size.sequence, size.both}}};
}

json to_json(const Arg& arg) {
  if (arg.is<Arg::List>()) {
    json items = json::array();
    std::ranges::for_each(arg.list(), [&](const Arg& item) { items.push_back(to_json(item)); });
    return items;
  }
  if (arg.is<double>() && !std::isfinite(arg.number())) {
    return {{"float", absl::StrCat(arg.number())}};
  }
  if (arg.is<double>()) return arg.number();
  if (arg.is<ValueId>()) return {{"value", arg.value()}};
  if (arg.is<Size>()) return to_json(arg.size());
  if (arg.is<bool>()) return arg.flag();
  return arg.none() ? json() : json(arg.text());
}

json to_json(const std::vector<Terminal>& terminals) {
  json items = json::array();
  for (const auto& [name, value] : terminals) {
    items.push_back({{"name", name}, {"value", value}});
  }
  return items;
}

void require(bool holds, const std::string& otherwise) {
  if (!holds) {
    throw std::invalid_argument(otherwise);
  }
}

class Reader {
 public:
  explicit Reader(const TensorFile& file) : file_(file) {}

  FlatProgram read(const json& root) {
    for (const json& item : root.at("values")) {
      read_value(item);
    }
    for (const json& item : root.at("inputs")) {
      program_.inputs.push_back({item.at("name"), define(item.at("value"))});
      for (const Size& size : program_[program_.inputs.back().value].shape) {
        require(size.fixed() || size == kBatch || size == kSequence,
                "an input has an invalid size");
      }
    }
    for (const json& item : root.at("steps")) {
      read_step(item);
    }
    for (const json& item : root.at("outputs")) {
      program_.outputs.push_back({item.at("name"), use(item.at("value"))});
    }
    require(!program_.outputs.empty(), "it has no output");
    return std::move(program_);
  }

 private:
  void read_value(const json& item) {
    Value value{dtype_named(item.at("dtype"))};
    for (const json& size : item.at("shape")) {
      value.shape.push_back(read_arg(size).size());
    }
    const std::string key = std::to_string(program_.values.size());
    if (const auto stored = file_.tensors.find(key); stored != file_.tensors.end()) {
      value.constant = stored->second;
      require(Value::of(value.constant).shape == value.shape &&
                  value.constant.scalar_type() == value.dtype,
              "the tensor " + key + " is not " + describe(value));
    }
    defined_.push_back(value.constant.defined());
    program_.add(std::move(value));
  }

  static at::ScalarType dtype_named(const std::string& name) {
    for (const at::ScalarType type :
         {at::kFloat, at::kByte, at::kChar, at::kLong, at::kBool, at::kInt, at::kShort, at::kDouble,
          at::kHalf, at::kBFloat16, at::kComplexFloat, at::kComplexDouble}) {
      if (dtype_name(type) == name) {
        return type;
      }
    }
    throw std::invalid_argument("\"" + name + "\" is no dtype");
  }

  void read_step(const json& item) {
    Step step(item.at("op").get<std::string>(), read_arg(item.at("args")).list(),
              item.at("address"));
    require(is_admitted(step),
            full_name(step) + " is not a pure tensor operator of the operator table");
    for (const json& result : item.at("results")) {
      step.results.push_back(define(result));
    }
    require(!step.results.empty(), step.address + " has no result");
    if (step.is(kQuantize) || step.is(kDequantize)) {
      const Rounding rounding = Rounding::of(program_, step);
      const Value& result = program_[step.result()];
      require(
          rounding.scale.isfinite().logical_and(rounding.scale.gt(0)).all().item<bool>() &&
              result.shape == program_[step.input()].shape &&
              result.dtype == (step.is(kQuantize) ? rounding.zero_point.scalar_type() : at::kFloat),
          "the quantizer of " + step.address + " is invalid");
    }
    program_.steps.push_back(std::move(step));
  }

  Arg read_arg(const json& item) {
    if (item.is_array()) {
      Arg::List items;
      std::ranges::for_each(item, [&](const json& each) { items.push_back(read_arg(each)); });
      return items;
    }
    if (item.is_null()) return {};
    if (item.is_boolean()) return item.get<bool>();
    if (item.is_number_integer()) return item.get<int64_t>();
    if (item.is_number()) return item.get<double>();
    if (item.is_string()) return item.get<std::string>();
    if (item.contains("value")) return use(item["value"]);
    if (item.contains("float")) return std::stod(item["float"].get<std::string>());
    const json& terms = item.at("size");
    require(terms.size() == 4 &&
                std::all_of(terms.begin(), terms.end(), std::mem_fn(&json::is_number_integer)),
            "the size " + terms.dump() + " is not four integers");
    const auto [constant, batch, sequence, both] = terms.get<std::array<int64_t, 4>>();
    return Size(constant, batch, sequence, both);
  }

  size_t index_of(const json& item) const {
    require(item.is_number_unsigned() && item.get<size_t>() < defined_.size(),
            "there is no value " + item.dump());
    return item.get<size_t>();
  }

  ValueId define(const json& item) {
    require(!defined_[index_of(item)], "the value " + item.dump() + " is defined twice");
    defined_[index_of(item)] = true;
    return item.get<ValueId>();
  }

  ValueId use(const json& item) const {
    require(defined_[index_of(item)], "the value " + item.dump() + " is read before it is defined");
    return item.get<ValueId>();
  }

  const TensorFile& file_;
  FlatProgram program_;
  std::vector<bool> defined_;
};

}  // namespace

void write_program(const FlatProgram& program, const std::filesystem::path& path) {
  TensorFile file;
  json values = json::array();
  for (const Value& value : program.values) {
    if (value.constant.defined()) {
      file.tensors[std::to_string(values.size())] = value.constant;
    }
    values.push_back({{"dtype", dtype_name(value.dtype)}, {"shape", to_json(Arg(value.shape))}});
  }
  json steps = json::array();
  for (const Step& step : program.steps) {
    if (!is_admitted(step)) {
      throw Error("Program.save",
                  step.address + " calls " + full_name(step) +
                      ", but a file may hold only pure tensor operators of the operator "
                      "table. register_operator adds one of your own.");
    }
    steps.push_back({{"op", full_name(step)},
                     {"args", to_json(Arg(step.args))},
                     {"results", step.results},
                     {"address", step.address}});
  }
  const json root{{"values", values},
                  {"steps", steps},
                  {"inputs", to_json(program.inputs)},
                  {"outputs", to_json(program.outputs)}};
  file.metadata = {{kVersionKey, kVersion}, {kProgramKey, root.dump()}};
  check_text(file.metadata[kProgramKey], "Program.save", "The program is too large for a file");
  write_safetensors(path, file);
}

FlatProgram read_program(const std::filesystem::path& path) {
  const TensorFile file = read_safetensors(path);
  const auto version = file.metadata.find(kVersionKey);
  if (version == file.metadata.end() || !file.metadata.contains(kProgramKey)) {
    throw Error("load_program",
                path.string() + " holds no frozen program. Program.save writes one.");
  }
  if (version->second != kVersion) {
    throw Error("load_program", path.string() + " has format version " + version->second +
                                    ", but this netfold reads version " + kVersion + ".");
  }
  const std::string& text = file.metadata.at(kProgramKey);
  check_text(text, "load_program", path.string() + " holds no valid program");
  try {
    return Reader(file).read(json::parse(text));
  } catch (const std::exception& error) {
    refuse_file(path, error);
  }
}

void refuse_file(const std::filesystem::path& path, const std::exception& error) {
  throw Error("load_program", path.string() + " holds no valid program: " + cause_of(error));
}

}  // namespace netfold::detail::flat
