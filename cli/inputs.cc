#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <netfold/cli/inputs.h>
#include <netfold/cli/npy.h>
#include <netfold/compression/checkpoint/safetensors.h>
#include <netfold/graph/error.h>

#include <set>

namespace netfold::cli {
namespace {

/// Gives tensors the names of forward's arguments.
class Binder {
 public:
  Binder(const c10::FunctionSchema& forward, std::string source)
      : arguments_(forward.arguments().begin() + 1, forward.arguments().end()),
        source_(std::move(source)) {}

  /// The argument called `keyword`, or if that is empty the first that is still free.
  std::string bind(const std::string& keyword) {
    const auto found = std::ranges::find_if(arguments_, [&](const c10::Argument& argument) {
      return keyword.empty() ? !bound_.contains(argument.name()) : argument.name() == keyword;
    });
    if (found == arguments_.end()) {
      refuse(keyword.empty() ? "there are too many inputs"
                             : absl::StrCat("no argument is called \"", keyword, "\""));
    }
    if (!c10::TensorType::get()->isSubtypeOf(*found->type())) {
      refuse(absl::StrCat("only tensors can be given here, and ", found->name(), " is none"));
    }
    if (!bound_.insert(found->name()).second) {
      refuse(absl::StrCat(found->name(), " is given twice"));
    }
    return found->name();
  }

  bool knows(const std::string& keyword) const {
    return std::ranges::contains(arguments_, keyword, &c10::Argument::name);
  }

  void require_all() const {
    for (const c10::Argument& argument : arguments_) {
      if (!argument.default_value() && !bound_.contains(argument.name())) {
        refuse(absl::StrCat("nothing is given for ", argument.name()));
      }
    }
  }

 private:
  [[noreturn]] void refuse(const std::string& cause) const {
    const auto describe = [](std::string* out, const c10::Argument& argument) {
      absl::StrAppend(out, argument.name(), ": ", argument.type()->annotation_str(),
                      argument.default_value() ? " = ..." : "");
    };
    throw Error(source_, absl::StrCat(cause, ". The model has forward(",
                                      absl::StrJoin(arguments_, ", ", describe), ")."));
  }

  std::vector<c10::Argument> arguments_;
  std::string source_;
  std::set<std::string> bound_;
};

std::vector<InputInfo> declared_inputs(const Options& options, const Config& config,
                                       const c10::FunctionSchema& forward) {
  std::vector<InputInfo> infos;
  std::ranges::transform(options.inputs, std::back_inserter(infos), parse_input);
  Binder binder(forward, infos.empty() ? "input_info" : "--input");
  infos = infos.empty() ? config.input_infos() : infos;
  for (InputInfo& info : infos) {
    info.keyword = binder.bind(info.keyword);
  }
  if (!infos.empty()) {
    binder.require_all();
  }
  return infos;
}

using Samples = std::map<std::string, at::Tensor>;

Samples read_samples(const Options& options, const c10::FunctionSchema& forward) {
  Binder binder(forward, "--data");
  Samples samples;
  for (const std::filesystem::path& path : options.data) {
    if (path.extension() == ".npy") {
      samples[binder.bind("")] = read_npy(path);
    } else if (path.extension() == ".safetensors") {
      const TensorFile file = read_safetensors(path);
      for (const auto& [key, tensor] : file.tensors) {
        samples[binder.bind(file.tensors.size() == 1 && !binder.knows(key) ? "" : key)] = tensor;
      }
    } else {
      throw Error("--data", path.string() + " must end in .npy or .safetensors.");
    }
  }
  binder.require_all();
  return samples;
}

int64_t count_samples(const Samples& samples) {
  if (samples.empty()) {
    throw Error("--data", "there are no tensors.");
  }
  const auto& [first_name, first] = *samples.begin();
  for (const auto& [name, tensor] : samples) {
    if (tensor.dim() == 0 || tensor.numel() == 0) {
      throw Error("--data", c10::str("the data for ", name, " has the shape ", tensor.sizes(),
                                     ", but needs samples along its first dimension."));
    }
    if (tensor.size(0) != first.size(0)) {
      throw Error("--data", absl::StrCat("there are ", first.size(0), " samples for ", first_name,
                                         ", but ", tensor.size(0), " for ", name, "."));
    }
  }
  return first.size(0);
}

std::vector<Example> cut_into_batches(const Samples& samples, int64_t batch_size) {
  const int64_t count = count_samples(samples);
  if (count < batch_size) {
    throw Error("--data", absl::StrCat("there are ", count, " samples, but one batch takes ",
                                       batch_size, ". Give a smaller --batch-size."));
  }
  std::vector<Example> batches(count / batch_size);
  for (int64_t index = 0; std::cmp_less(index, batches.size()); ++index) {
    for (const auto& [name, tensor] : samples) {
      batches[index].kwargs[name] = tensor.narrow(0, index * batch_size, batch_size);
    }
  }
  return batches;
}

Example by_keyword(const Example& example, const c10::FunctionSchema& forward) {
  Binder binder(forward, "--load");
  Example named;
  for (const c10::IValue& value : example.args) {
    named.kwargs[binder.bind("")] = value;
  }
  for (const auto& [keyword, value] : example.kwargs) {
    named.kwargs[binder.bind(keyword)] = value;
  }
  return named;
}

bool fits(const Example& batch, const std::vector<InputInfo>& infos) {
  return batch.kwargs.size() == infos.size() && std::ranges::all_of(infos, [&](const auto& info) {
           const auto found = batch.kwargs.find(info.keyword);
           return found != batch.kwargs.end() && found->second.toTensor().sizes() == info.shape &&
                  found->second.toTensor().scalar_type() == info.dtype;
         });
}

}  // namespace

InputInfo parse_input(std::string_view text) {
  static const std::map<std::string_view, at::ScalarType> dtypes = {
      {"float", at::kFloat},    {"float32", at::kFloat},     {"double", at::kDouble},
      {"float64", at::kDouble}, {"half", at::kHalf},         {"float16", at::kHalf},
      {"long", at::kLong},      {"bfloat16", at::kBFloat16}, {"int64", at::kLong},
      {"int", at::kInt},        {"int32", at::kInt},         {"int16", at::kShort},
      {"int8", at::kChar},      {"uint8", at::kByte},        {"bool", at::kBool}};
  const size_t colon = text.find(':');
  const std::string dtype(colon == std::string_view::npos ? "float" : text.substr(colon + 1));
  if (!dtypes.contains(dtype)) {
    const auto name = [](std::string* out, const auto& entry) { *out += entry.first; };
    throw Error("--input", absl::StrCat("\"", dtype, "\" is not a dtype. Use one of ",
                                        absl::StrJoin(dtypes, ", ", name), "."));
  }
  InputInfo info{.dtype = dtypes.at(dtype)};
  // Ones are valid both as indices and as an attention mask.
  info.filler = at::isFloatingType(info.dtype) ? Filler::kRandom : Filler::kOnes;
  if (const std::string shape(text.substr(0, colon)); shape != "scalar") {
    for (const absl::string_view size : absl::StrSplit(shape, 'x')) {
      if (!absl::SimpleAtoi(size, &info.shape.emplace_back()) || info.shape.back() < 1) {
        throw Error("--input", absl::StrCat("\"", shape,
                                            "\" is not a shape. Join positive sizes "
                                            "with x, as in 1x3x224x224, or write scalar."));
      }
    }
  }
  return info;
}

Inputs gather_inputs(const Options& options, const Config& config,
                     const c10::FunctionSchema& forward, at::ScalarType weight_dtype,
                     const std::vector<Example>& known) {
  const std::vector<InputInfo> infos = declared_inputs(options, config, forward);
  if (options.data.empty() && infos.empty() && !known.empty()) {
    return {by_keyword(known.front(), forward)};
  }
  if (options.data.empty()) {
    if (infos.empty()) {
      throw Error("--input",
                  "the model needs an example to run on. Give --input, --data, or a "
                  "configuration with input_info.");
    }
    return {make_example(infos)};
  }
  Samples samples = read_samples(options, forward);
  for (auto& [name, tensor] : samples) {
    const auto info = std::ranges::find(infos, name, &InputInfo::keyword);
    const at::ScalarType dtype = info == infos.end() ? weight_dtype : info->dtype;
    if (tensor.is_floating_point() && at::isFloatingType(dtype)) {
      tensor = tensor.to(dtype);
    }
  }
  const int64_t leading = infos.empty() || infos[0].shape.empty() ? 1 : infos[0].shape[0];
  auto batches = cut_into_batches(samples, options.batch_size > 0 ? options.batch_size : leading);
  Example example = infos.empty() || fits(batches[0], infos) ? batches[0] : make_example(infos);
  return {std::move(example), std::move(batches)};
}

}  // namespace netfold::cli
