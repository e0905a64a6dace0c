#include <absl/strings/str_split.h>
#include <netfold/deploy/detail/onnx/converters.h>
#include <netfold/graph/error.h>

namespace netfold::detail::flat {

void Converters::insert(std::string_view names, const Converter& converter) {
  const std::vector<std::string> words = absl::StrSplit(std::string(names), ' ');
  for (const std::string& name : words) {
    const bool is_new = by_name_.emplace(name, converter).second;
    TORCH_INTERNAL_ASSERT(is_new, name, " has two converters");
  }
}

void Converters::convert(Builder& builder) const {
  for (const Step& step : builder.program.steps) {
    const auto refuse = [&](const std::string& cause) {
      throw Error("export_onnx", step.address + " cannot be exported: " + cause + ".");
    };
    const auto converter = by_name_.find(std::string(step.name()));
    if (converter == by_name_.end() || step.is_random()) {
      refuse("netfold has no ONNX form of the operator " + c10::toString(step.op.operator_name()));
    }
    try {
      builder.begin(step);
      const Names results = converter->second({builder, step});
      TORCH_CHECK(results.size() == step.results.size(), "this overload is not supported");
      builder.bind(step, results);
    } catch (const c10::Error& error) {
      refuse(error.what_without_backtrace());
    } catch (const DynamicArgument& error) {
      refuse(error.what());
    }
  }
}

const Converters& converters() {
  static const Converters all = [] {
    Converters table;
    for (const auto add : {add_arithmetic, add_layers, add_movement, add_packed_weights,
                           add_sequence_layers, add_spatial}) {
      add(table);
    }
    return table;
  }();
  return all;
}

}  // namespace netfold::detail::flat
