#pragma once

#include <netfold/compression/capture/detail/flat_program.h>
#include <netfold/deploy/detail/external/onnx_model.h>

namespace netfold::detail::flat {

/// The name of a tensor in the ONNX graph.
using Name = std::string;
using Names = std::vector<Name>;
using Integers = std::vector<int64_t>;

/// Adds ONNX nodes and weights for the steps of a program. It holds the weights' memory.
class Builder {
 public:
  explicit Builder(const FlatProgram& program);

  /// Adds a node, and returns its one output.
  Name operator()(const std::string& op, Names inputs, OnnxAttributes attributes = {});
  Names add(const std::string& op, Names inputs, size_t outputs, OnnxAttributes attributes = {});

  /// A tensor of the program, or the empty name for None.
  Name operator[](const Arg& tensor);
  /// A tensor or a number, as the given type.
  Name as(const Arg& arg, at::ScalarType dtype);
  Name cast(const Name& name, at::ScalarType from, at::ScalarType to);
  /// Equal small ones are stored once.
  Name constant(const at::Tensor& tensor);
  Name own_constant(const at::Tensor& tensor);
  /// Int8 values from -8 to 7, stored two to a byte.
  Name int4_constant(const at::Tensor& values);
  /// A vector of 64-bit integers, computed where they are dynamic.
  Name sizes(const Arg& list);
  /// The length of an axis, as such a vector.
  Name length(const Name& tensor, int64_t axis);

  Name reshape(const Name& tensor, Dimensions shape);
  Name transpose(const Name& tensor, Integers order) {
    return (*this)("Transpose", {tensor}, {{"perm", order}});
  }
  Name unsqueeze(const Name& tensor, const Integers& axes) {
    return (*this)("Unsqueeze", {tensor, sizes(axes)});
  }
  Name slice(const Name& tensor, int64_t axis, Size start, Size end, Size step = 1);
  Name concat(Names tensors, int64_t axis) {
    return (*this)("Concat", std::move(tensors), {{"axis", axis}});
  }

  /// Starts a step. Its first node that has none gets the step's address for a name.
  void begin(const Step& step);
  /// Says which tensors the step's results are.
  void bind(const Step& step, const Names& results);
  /// Calls a value `wanted` in the file.
  void rename(ValueId value, const std::string& wanted);
  /// Leaves out what no output needs. The result borrows the builder's weights.
  OnnxModel finish();

  const FlatProgram& program;
  const Wiring wiring;
  /// For converters that store a weight transposed, so that all its readers share that.
  ValueMap<Name> transposed{program};

 private:
  /// Converters write kOpset. This respells the nodes that kBlockedOpset has changed.
  void upgrade(OnnxNode& node);
  Name fresh();
  Name unique(Name wanted);
  Name dynamic_size(const Size& size);
  OnnxValue describe(const Name& name, const Value& value) const;

  OnnxModel model_;
  ValueMap<Name> names_;
  std::vector<at::Tensor> tensors_;
  absl::flat_hash_set<Name> taken_;
  absl::flat_hash_map<Name, Name> renamed_;
  absl::flat_hash_map<std::string, Name> small_constants_;
  absl::flat_hash_map<std::string, Name> dynamic_sizes_;
  absl::flat_hash_map<std::string, int> node_names_;
  std::string address_;
  int64_t count_ = 0;
};

/// A TensorProto::DataType.
int64_t onnx_type(at::ScalarType dtype);

}  // namespace netfold::detail::flat
