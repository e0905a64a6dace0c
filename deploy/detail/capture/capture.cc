#include <ATen/ops/arange.h>
#include <netfold/compression/capture/detail/interpreter.h>
#include <netfold/deploy/detail/capture/capture.h>
#include <netfold/deploy/detail/capture/generalize.h>
#include <netfold/runtime/detail/dry_run.h>

namespace netfold::detail::flat {
namespace {

/// The sizes to run at. A size that is not dynamic is 0 in all.
struct Plan {
  /// The program is fitted to these. They avoid 1, where broadcasting makes shapes ambiguous.
  std::vector<Sizes> fitted;
  /// It must hold at these too, unless the model itself fails there.
  std::vector<Sizes> extremes;
};

Plan plan_for(Sizes example) {
  // Shorter sequences where there is room, since a model's positions may end at the example's.
  const int64_t length = example.sequence;
  const int64_t near = length >= 6 ? length - 2 : length + 1;
  const int64_t far = length >= 6 ? near / 2 : near + 4;
  Plan plan;
  const auto add = [&](std::vector<Sizes>& list, int64_t batch, int64_t sequence) {
    const Sizes sizes{example.batch == 0 ? 0 : batch, length == 0 ? 0 : sequence};
    if (std::ranges::count(plan.fitted, sizes) + std::ranges::count(plan.extremes, sizes) == 0 &&
        (&list == &plan.fitted || sizes != example)) {
      list.push_back(sizes);
    }
  };
  add(plan.fitted, 2, near);
  add(plan.fitted, 3, near);
  add(plan.fitted, 2, near + 1);
  add(plan.fitted, 3, near + 1);
  add(plan.fitted, 5, far);
  add(plan.extremes, 1, length);
  add(plan.extremes, 2, 1);
  add(plan.extremes, 2, 2 * length + 1);
  return plan;
}

std::string describe(Sizes sizes) {
  std::vector<std::string> parts;
  if (sizes.batch != 0) {
    parts.push_back(absl::StrCat("batch size ", sizes.batch));
  }
  if (sizes.sequence != 0) {
    parts.push_back(absl::StrCat("sequence length ", sizes.sequence));
  }
  return parts.empty() ? "other values" : absl::StrJoin(parts, " and ");
}

bool gives_outputs(const FlatProgram& program, const Recording& run) {
  const auto is_close = [](const at::Tensor& ours, const at::Tensor& theirs) {
    return ours.sizes() == theirs.sizes() && ours.dtype() == theirs.dtype() &&
           ours.allclose(theirs.cpu(), 1e-4, 1e-5, /*equal_nan=*/true);
  };
  std::vector<at::Tensor> inputs;
  std::ranges::transform(run.inputs, std::back_inserter(inputs), [](auto& x) { return x.cpu(); });
  try {
    return std::ranges::equal(interpret(program, inputs), run.outputs, is_close);
  } catch (const Error&) {
    return false;
  }
}

class Capturer {
 public:
  Capturer(const Network& net, const Example& example, std::string_view function)
      : net_(net.fork()), example_(net.model()->copy(example)), function_(function) {}

  Recording run(const DynamicAxes& axes) {
    Recording first = record_at(example_, "the example");
    choose_axes(first, axes);
    const Plan plan = plan_for(sizes_);
    std::vector<Trial> trials;
    for (const Sizes sizes : plan.fitted) {
      trials.push_back({record_at(resized(sizes), describe(sizes) + kAdvice).program, sizes});
      share_constants(trials);
    }
    auto general = generalize(trials);
    if (const auto* cause = std::get_if<std::string>(&general)) {
      throw Error(function_, *cause + kAdvice + ".");
    }
    FlatProgram& program = std::get<FlatProgram>(general);
    check(program, first, sizes_);
    for (const Sizes sizes : plan.extremes) {
      if (const std::optional<Recording> extreme = try_recording(resized(sizes))) {
        check(program, *extreme, sizes);
      }
    }
    return {std::move(program), std::move(first.inputs), std::move(first.outputs)};
  }

 private:
  static constexpr const char* kAdvice = " (for fixed sizes, leave the dynamic axes unset)";

  /// Nothing if the model itself fails.
  std::optional<Recording> try_recording(const Example& example) {
    try {
      return record_path(net_, example, function_);
    } catch (const Error&) {
      throw;
    } catch (const std::exception&) {
      return std::nullopt;
    }
  }

  Recording record_at(const Example& example, const std::string& description) {
    try {
      return record_path(net_, example, function_);
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      rethrow_as_error(function_, "the model failed on " + description, example, error);
    }
  }

  /// Checks the last trial against the first, and then keeps one copy of their constants.
  void share_constants(std::vector<Trial>& trials) const {
    FlatProgram& last = trials.back().program;
    if (const std::string cause = find_difference(trials[0].program, last); !cause.empty()) {
      refuse(trials.back().sizes, cause);
    }
    for (size_t id = 0; id < last.values.size(); ++id) {
      last.values[id].constant = trials[0].program.values[id].constant;
    }
  }

  /// Models take shortcuts at the extremes, and fill caches on their first run. Where the steps
  /// differ, the outputs decide.
  void check(const FlatProgram& program, const Recording& run, Sizes sizes) const {
    if (!reproduces(program, {run.program, sizes}) && !gives_outputs(program, run)) {
      const std::string cause = find_difference(program, run.program);
      refuse(sizes, cause.empty() ? "the model's sizes follow another rule" : cause);
    }
  }

  [[noreturn]] void refuse(Sizes sizes, const std::string& cause) const {
    throw Error(function_, "with " + describe(sizes) + ", " + cause +
                               (sizes_ == Sizes() ? "" : kAdvice) + ".");
  }

  void choose_axes(const Recording& first, const DynamicAxes& wanted) {
    std::vector<std::string> names;
    std::ranges::transform(first.program.inputs, std::back_inserter(names), &Terminal::name);
    for (const auto& [name, axes] : wanted.inputs) {
      if (!std::ranges::contains(names, name)) {
        throw Error(function_, "there is no input \"" + name + "\"." + nearest_names(name, names));
      }
    }
    for (size_t i = 0; i < names.size(); ++i) {
      const at::Tensor& tensor = first.inputs[i];
      const auto given = wanted.inputs.find(names[i]);
      const bool named = given != wanted.inputs.end();
      const auto choose = [&](std::optional<int64_t> axis,
                              int64_t& size) -> std::optional<int64_t> {
        const bool suits = axis && *axis >= -tensor.dim() && *axis < tensor.dim() &&
                           tensor.size(*axis) > 0 && (size == 0 || size == tensor.size(*axis));
        if (!suits && axis && named) {
          throw Error(function_,
                      absl::StrCat("axis ", *axis, " of \"", names[i],
                                   "\" is missing, empty, or of another size than in the "
                                   "inputs before it."));
        }
        if (!suits) {
          return std::nullopt;
        }
        size = tensor.size(*axis);
        return *axis < 0 ? *axis + tensor.dim() : *axis;
      };
      const InputAxes axes{
          choose(named ? given->second.batch : wanted.batch, sizes_.batch),
          choose(named ? given->second.sequence : wanted.sequence, sizes_.sequence)};
      if (axes.batch && axes.batch == axes.sequence) {
        throw Error(function_, "\"" + names[i] + "\" has one axis for the batch and the sequence.");
      }
      axes_[tensor.unsafeGetTensorImpl()] = axes;
    }
    if (wanted.sequence && sizes_.sequence == 0 && wanted.inputs.empty()) {
      throw Error(function_,
                  absl::StrCat("no input has the sequence axis ", *wanted.sequence, "."));
    }
  }

  /// The example repeated or cut to `sizes`. Its floats change too, so that whatever is computed
  /// from them behind the dispatcher's back shows as a constant that differs.
  Example resized(Sizes sizes) {
    Example example = net_.model()->copy(example_);
    const std::vector<at::Tensor> originals = tensors_of(example_);
    const std::vector<at::Tensor> tensors = tensors_of(example);
    factor_ *= 0.9;
    for (size_t i = 0; i < tensors.size(); ++i) {
      at::Tensor tensor = tensors[i];
      const InputAxes& axes = axes_.at(originals[i].unsafeGetTensorImpl());
      for (const auto& [axis, size] :
           {std::pair(axes.batch, sizes.batch), std::pair(axes.sequence, sizes.sequence)}) {
        if (axis) {
          const at::Tensor places = at::arange(size, tensor.options().dtype(at::kLong));
          tensor = tensor.index_select(*axis, places.remainder(tensor.size(*axis)));
        }
      }
      // In place, since an example in another language's form holds these same tensors.
      tensors[i].set_data(tensor.is_floating_point() ? tensor.mul(factor_) : tensor);
    }
    return example;
  }

  Network net_;
  Example example_;
  std::string function_;
  Sizes sizes_;
  absl::flat_hash_map<const c10::TensorImpl*, InputAxes> axes_;
  double factor_ = 1;
};

}  // namespace

Recording capture(const Network& net, const Example& example, const DynamicAxes& axes,
                  std::string_view function) {
  const PlainExecution plain;
  return Capturer(net, example, function).run(axes);
}

}  // namespace netfold::detail::flat
