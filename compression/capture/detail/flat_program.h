#pragma once

#include <netfold/compression/capture/detail/step.h>

#include <deque>

namespace netfold::detail::flat {

struct Value {
  static Value of(const at::Tensor& tensor);

  int64_t rank() const { return std::ssize(shape); }
  /// `axis` as a position from the front.
  int64_t wrap(int64_t axis) const { return axis < 0 ? axis + rank() : axis; }

  at::ScalarType dtype = at::kFloat;
  Dimensions shape;
  /// Defined, and on the program's device, for a weight or another constant. It may share the
  /// model's memory.
  at::Tensor constant = {};
};

/// An input or an output.
struct Terminal {
  std::string name;
  ValueId value;
};

/// One forward as a list of steps without loops, branches or writes. Each value is an input, a
/// constant, or the result of exactly one step that precedes its readers.
struct FlatProgram {
  const Value& operator[](ValueId id) const { return values[static_cast<size_t>(id)]; }
  Value& operator[](ValueId id) { return values[static_cast<size_t>(id)]; }
  const Value& operator[](const Arg& arg) const { return (*this)[arg.value()]; }

  ValueId add(Value value);
  ValueId add_constant(const at::Tensor& tensor);
  /// Appends a step with one result.
  ValueId append(Step step, Value result);
  /// The constant that `arg` names, or an undefined tensor.
  at::Tensor constant(const Arg& arg) const;

  /// Drops all that no output needs, and numbers the values in the order of their first use.
  void prune();

  /// References into these stay valid when more are added.
  std::deque<Value> values;
  std::deque<Step> steps;
  std::vector<Terminal> inputs;
  std::vector<Terminal> outputs;
  at::Device device = at::kCPU;
};

/// One T for each value of a program.
template <typename T>
class ValueMap {
 public:
  explicit ValueMap(const FlatProgram& program) : items_(program.values.size()) {}

  T& operator[](ValueId id) {
    const auto index = static_cast<size_t>(id);
    if (index >= items_.size()) {
      items_.resize(index + 1);
    }
    return items_[index];
  }
  const T& operator[](ValueId id) const { return items_[static_cast<size_t>(id)]; }

 private:
  std::deque<T> items_;
};

/// Which step makes each value, and which read it. It points into the program's steps.
class Wiring {
 public:
  explicit Wiring(const FlatProgram& program);

  /// The step that makes `value`, if it is an operator called `name`.
  const Step* producer(ValueId value, std::string_view name) const;
  /// The step that reads `value`, if nothing else does.
  const Step* sole_reader(ValueId value) const;
  /// One entry for each use, and null for an output.
  const std::vector<const Step*>& readers(ValueId value) const { return readers_[value]; }

 private:
  ValueMap<const Step*> producers_;
  ValueMap<std::vector<const Step*>> readers_;
};

/// The shapes and the bytes are equal.
bool same_tensor(const at::Tensor& a, const at::Tensor& b);

}  // namespace netfold::detail::flat
