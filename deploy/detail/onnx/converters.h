#pragma once

#include <netfold/deploy/detail/onnx/builder.h>

namespace netfold::detail::flat {

/// A step that is being converted.
struct Conversion {
  /// Its first argument and its first result.
  const Value& input() const { return onnx.program[step.input()]; }
  const Value& result() const { return onnx.program[step.result()]; }
  const Value& value(const Arg& tensor) const { return onnx.program[tensor]; }

  /// The first argument as it is, and an argument as the result's type.
  Name self() const { return onnx[step.args[0]]; }
  Name operand(int position) const { return onnx.as(step.args[position], result().dtype); }
  Name operand(const char* argument) const { return onnx.as(step[argument], result().dtype); }
  Name number(double value) const { return onnx.as(value, result().dtype); }
  /// An argument that names an axis of the input, counted from the front.
  int64_t axis(const char* argument = "dim") const {
    return input().wrap(step[argument].integer());
  }

  Builder& onnx;
  const Step& step;
};

/// How each operator is written in ONNX. A converter refuses a call with TORCH_CHECK.
class Converters {
 public:
  /// `names` are words, as Step::name gives them. `convert` returns a Name, or one for each result.
  template <typename Convert>
  void add(std::string_view names, Convert convert) {
    insert(names, [convert](const Conversion& call) { return Names{convert(call)}; });
  }
  /// Converts the program's steps, or throws an Error that names the first that has no ONNX form.
  void convert(Builder& builder) const;

 private:
  using Converter = std::function<Names(const Conversion&)>;
  void insert(std::string_view names, const Converter& converter);

  absl::flat_hash_map<std::string, Converter> by_name_;
};

/// Every converter.
const Converters& converters();

void add_arithmetic(Converters& table);
void add_layers(Converters& table);
void add_movement(Converters& table);
void add_packed_weights(Converters& table);
void add_sequence_layers(Converters& table);
void add_spatial(Converters& table);

}  // namespace netfold::detail::flat
