#include <netfold/deploy/detail/capture/generalize.h>

namespace netfold::detail::flat {
namespace {

std::vector<Size> integers_of(const Step& step) {
  std::vector<Size> integers;
  for (const Arg& arg : step.args) {
    arg.for_each<Size>([&](const Size& size) { integers.push_back(size); });
  }
  return integers;
}

bool same_but_for_integers(const Arg& a, const Arg& b) {
  if (a.is<Arg::List>() && b.is<Arg::List>()) {
    return std::ranges::equal(a.list(), b.list(), same_but_for_integers);
  }
  if (a.is<double>() && b.is<double>() && std::isnan(a.number())) {
    return std::isnan(b.number());
  }
  return (a.is<Size>() && b.is<Size>()) || a == b;
}

/// The Size that takes `values[i]` in trial i; unknown if there is none.
Size fit(std::span<const Trial> trials, const std::vector<int64_t>& values) {
  if (std::ranges::count(values, values[0]) == std::ssize(values)) {
    return values[0];
  }
  constexpr int64_t kLargest = int64_t{1} << 40;
  if (std::ranges::any_of(values,
                          [](int64_t value) { return value > kLargest || value < -kLargest; })) {
    return Size::unknown();
  }
  // A size that is not dynamic is 0 in every trial.
  const Sizes origin = trials[0].sizes;
  const auto corner = [&](int64_t batch, int64_t sequence) {
    const Sizes wanted{origin.batch == 0 ? 0 : origin.batch + batch,
                       origin.sequence == 0 ? 0 : origin.sequence + sequence};
    return values[std::ranges::find(trials, wanted, &Trial::sizes) - trials.begin()];
  };
  Size size;
  size.both = corner(1, 1) - corner(1, 0) - corner(0, 1) + corner(0, 0);
  size.batch = corner(1, 0) - corner(0, 0) - size.both * origin.sequence;
  size.sequence = corner(0, 1) - corner(0, 0) - size.both * origin.batch;
  size.constant = corner(0, 0) - size.at(origin);
  for (size_t i = 0; i < trials.size(); ++i) {
    if (size.at(trials[i].sizes) != values[i]) {
      return Size::unknown();
    }
  }
  return size;
}

/// Lets the operator itself work out sizes that follow no rule of ours, where it can.
void leave_open(Step& step, size_t index, std::span<const Trial> trials) {
  if (!step.is("reshape expand")) {
    return;
  }
  auto& shape = std::get<Arg::List>(step.args[1].held);
  const Arg unknown(Size::unknown());
  const bool single = std::ranges::count(shape, unknown) == 1;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const auto is_kept = [&](const Trial& trial) {
      const Dimensions& from = trial.program[trial.program.steps[index].input()].shape;
      const size_t from_end = shape.size() - axis;
      return from_end <= from.size() &&
             from[from.size() - from_end] == trial.program[step.result()].shape[axis];
    };
    if (shape[axis] == unknown &&
        (step.is("reshape") ? single : std::ranges::all_of(trials, is_kept))) {
      shape[axis] = -1;
    }
  }
}

}  // namespace

std::string find_difference(const FlatProgram& first, const FlatProgram& trial) {
  const auto same_value = [&](ValueId id) {
    const Value& a = first[id];
    const Value& b = trial[id];
    return a.dtype == b.dtype && a.rank() == b.rank() &&
           a.constant.defined() == b.constant.defined() &&
           (!a.constant.defined() || same_tensor(a.constant, b.constant));
  };
  const std::string outside =
      " a tensor that differs from run to run, and was computed outside LibTorch's dispatcher or "
      "on "
      "another thread";
  for (size_t i = 0; i < std::min(first.steps.size(), trial.steps.size()); ++i) {
    const Step& a = first.steps[i];
    const Step& b = trial.steps[i];
    if (a.op != b.op || a.results != b.results || a.inputs() != b.inputs() ||
        !std::ranges::all_of(a.results, same_value)) {
      return "the model takes another path at " + a.address;
    }
    if (!std::ranges::equal(a.args, b.args, same_but_for_integers)) {
      return a.address + " gets other arguments";
    }
    if (!std::ranges::all_of(a.inputs(), same_value)) {
      return a.address + " reads" + outside;
    }
  }
  if (first.steps.size() != trial.steps.size() ||
      !std::ranges::equal(first.outputs, trial.outputs, {}, &Terminal::value, &Terminal::value)) {
    return "the model takes another path to its outputs";
  }
  return std::ranges::all_of(first.outputs, same_value, &Terminal::value)
             ? ""
             : "the model returns" + outside;
}

std::variant<FlatProgram, std::string> generalize(std::span<const Trial> trials) {
  FlatProgram program = trials[0].program;
  const auto fit_each = [&](const auto& value_in) {
    std::vector<int64_t> values;
    for (size_t trial = 0; trial < trials.size(); ++trial) {
      values.push_back(value_in(trial).constant);
    }
    return fit(trials, values);
  };
  for (size_t id = 0; id < program.values.size(); ++id) {
    Dimensions& shape = program.values[id].shape;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      shape[axis] =
          fit_each([&](size_t trial) { return trials[trial].program.values[id].shape[axis]; });
    }
  }
  for (size_t index = 0; index < program.steps.size(); ++index) {
    Step& step = program.steps[index];
    std::vector<std::vector<Size>> seen;
    for (const Trial& trial : trials) {
      seen.push_back(integers_of(trial.program.steps[index]));
    }
    size_t position = 0;
    for (Arg& arg : step.args) {
      arg.for_each<Size>([&](Size& size) {
        size = fit_each([&](size_t trial) { return seen[trial][position]; });
        ++position;
      });
    }
    leave_open(step, index, trials);
    if (!std::ranges::all_of(integers_of(step), &Size::known)) {
      return step.address + " gets a number that is not linear in each dynamic size";
    }
  }
  return program;
}

bool reproduces(const FlatProgram& program, const Trial& trial) {
  if (!find_difference(program, trial.program).empty()) {
    return false;
  }
  const auto same_size = [&](const Size& general, const Size& fixed) {
    return !general.known() || general.at(trial.sizes) == fixed.constant;
  };
  const auto same_shape = [&](const Value& a, const Value& b) {
    return std::ranges::equal(a.shape, b.shape, same_size);
  };
  // These have their results' shapes for arguments, or leave them open.
  const auto same_step = [&](const Step& a, const Step& b) {
    return a.is("reshape expand") || std::ranges::equal(integers_of(a), integers_of(b), same_size);
  };
  return std::ranges::equal(program.values, trial.program.values, same_shape) &&
         std::ranges::equal(program.steps, trial.program.steps, same_step);
}

}  // namespace netfold::detail::flat
