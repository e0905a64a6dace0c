#include <netfold/compression/capture/detail/flat_program.h>

#include <ranges>

namespace netfold::detail::flat {

Value Value::of(const at::Tensor& tensor) {
  return {tensor.scalar_type(), {tensor.sizes().begin(), tensor.sizes().end()}};
}

ValueId FlatProgram::add(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size() - 1);
}

ValueId FlatProgram::add_constant(const at::Tensor& tensor) {
  Value value = Value::of(tensor);
  value.constant = tensor.detach().to(device);
  return add(std::move(value));
}

ValueId FlatProgram::append(Step step, Value result) {
  step.results = {add({result.dtype, std::move(result.shape)})};
  return steps.emplace_back(std::move(step)).result();
}

at::Tensor FlatProgram::constant(const Arg& arg) const {
  return arg.is<ValueId>() ? (*this)[arg].constant : at::Tensor();
}

void FlatProgram::prune() {
  ValueMap<bool> needed(*this);
  for (const Terminal& output : outputs) {
    needed[output.value] = true;
  }
  std::deque<Step> kept_steps;
  for (auto step = steps.rbegin(); step != steps.rend(); ++step) {
    if (std::ranges::any_of(step->results, [&](ValueId result) { return needed[result]; })) {
      std::ranges::for_each(step->inputs(), [&](ValueId input) { needed[input] = true; });
      kept_steps.push_front(std::move(*step));
    }
  }
  std::deque<Value> kept_values;
  ValueMap<std::optional<ValueId>> numbers(*this);
  const auto renumber = [&](ValueId& id) {
    if (!numbers[id]) {
      numbers[id] = static_cast<ValueId>(kept_values.size());
      kept_values.push_back(std::move((*this)[id]));
    }
    id = *numbers[id];
  };
  std::ranges::for_each(inputs, renumber, &Terminal::value);
  for (Step& step : kept_steps) {
    std::ranges::for_each(step.args, [&](Arg& arg) { arg.for_each<ValueId>(renumber); });
    std::ranges::for_each(step.results, renumber);
  }
  std::ranges::for_each(outputs, renumber, &Terminal::value);
  steps = std::move(kept_steps);
  values = std::move(kept_values);
}

Wiring::Wiring(const FlatProgram& program) : producers_(program), readers_(program) {
  for (const Step& step : program.steps) {
    std::ranges::for_each(step.inputs(), [&](ValueId input) { readers_[input].push_back(&step); });
    std::ranges::for_each(step.results, [&](ValueId result) { producers_[result] = &step; });
  }
  for (const Terminal& output : program.outputs) {
    readers_[output.value].push_back(nullptr);
  }
}

const Step* Wiring::producer(ValueId value, std::string_view name) const {
  const Step* step = producers_[value];
  return step != nullptr && step->is(name) ? step : nullptr;
}

const Step* Wiring::sole_reader(ValueId value) const {
  return readers_[value].size() == 1 ? readers_[value][0] : nullptr;
}

bool same_tensor(const at::Tensor& a, const at::Tensor& b) {
  if (a.sizes() != b.sizes() || a.dtype() != b.dtype()) {
    return false;
  }
  if (a.numel() == 0 || (a.const_data_ptr() == b.const_data_ptr() && a.strides() == b.strides())) {
    return true;
  }
  return std::memcmp(a.contiguous().const_data_ptr(), b.contiguous().const_data_ptr(),
                     a.nbytes()) == 0;
}

}  // namespace netfold::detail::flat
