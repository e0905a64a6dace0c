#include <absl/strings/ascii.h>
#include <netfold/compression/capture/detail/aliases.h>
#include <netfold/compression/capture/detail/interpreter.h>
#include <netfold/compression/capture/detail/recording.h>
#include <netfold/compression/capture/detail/respell.h>
#include <netfold/compression/capture/detail/rounding.h>
#include <netfold/compression/capture/value_dependence.h>
#include <netfold/compression/quantization/quantizer.h>
#include <netfold/runtime/detail/dispatch_key.h>
#include <netfold/runtime/detail/interceptor.h>
#include <netfold/runtime/detail/tap.h>

namespace netfold::detail::flat {
namespace {

using Memory = Aliases::Memory;

TORCH_LIBRARY_FRAGMENT(netfold, library) {
  library.def("open_hook(Tensor self, int index) -> Tensor");
}

bool is_number(std::string_view name) { return name.empty() || absl::ascii_isdigit(name[0]); }

/// "logits" for ".logits", and "output_1" for ".1" or "1".
std::string terminal_name(std::string_view given, const char* kind, size_t count) {
  given.remove_prefix(given.starts_with('.') ? 1 : 0);
  if (!is_number(given)) {
    return std::string(given);
  }
  return count == 1 && given.size() <= 1 ? kind : absl::StrCat(kind, "_", std::string(given));
}

bool is_dense(const at::Tensor& tensor) {
  return tensor.layout() == at::kStrided && !tensor.is_nested() && !tensor.is_meta() &&
         !tensor.is_quantized() && storage_of(tensor) != nullptr;
}

class Recorder : public Tap {
 public:
  Recorder(const Tracer& tracer, std::string_view function, const RecordOptions& options)
      : tracer_(tracer), function_(function), specialized_(options.specialized) {
    for (const std::shared_ptr<Hook>& hook : options.open) {
      open_.emplace(hook.get(), &hook - options.open.data());
    }
  }

  void add_input(const at::Tensor& tensor, const std::string& keyword) {
    if (specialized_ && !tensor.is_cpu()) {
      program_.device = tensor.device();
    }
    const ValueId value = program_.add(Value::of(tensor));
    program_.inputs.push_back(
        {keyword.empty() ? std::to_string(program_.inputs.size()) : keyword, value});
    aliases_.add(tensor, value, Memory::kForeign);
    recording_.inputs.push_back(tensor);
  }

  Recording finish() {
    if (failure_) {
      std::rethrow_exception(failure_);
    }
    if (program_.outputs.empty()) {
      throw Error(function_, "the model returns no tensor.");
    }
    for (Terminal& input : program_.inputs) {
      input.name = terminal_name(input.name, "input", program_.inputs.size());
      recording_.pinned.push_back(pinned_[input.value]);
    }
    for (Terminal& output : program_.outputs) {
      output.name = terminal_name(output.name, "output", program_.outputs.size());
    }
    program_.prune();
    return std::move(recording_);
  }

  void run(const Operator& op, c10::Stack& stack) override {
    const auto given = torch::jit::last(stack, op.argument_count);
    const std::vector<at::Tensor> tensors = tensors_in({given.begin(), given.end()});
    std::optional<Step> step;
    guarded([&] { step = read_call(op, given, tensors); });
    op.handle.callBoxed(stack);
    if (step) {
      const auto results = torch::jit::last(stack, op.result_count);
      guarded([&] { note_call(op, *step, tensors, tensors_in({results.begin(), results.end()})); });
    }
  }

  at::Tensor run_hook(Hook& hook, const at::Tensor& tensor) override {
    if (const auto open = open_.find(&hook); open != open_.end()) {
      const c10::impl::ExcludeDispatchKeyGuard untapped(kKeys);
      at::Tensor result = tensor.clone();
      guarded([&] { aliases_.add(result, add_open_hook(open->second, read(tensor))); });
      return result;
    }
    if (auto* quantizer = dynamic_cast<Quantizer*>(&hook)) {
      const c10::impl::ExcludeDispatchKeyGuard untapped(kKeys);
      at::Tensor result = hook.forward(tensor);
      guarded([&] { aliases_.add(result, add_quantizer(*quantizer, read(tensor))); });
      return result;
    }
    // What a hook does is its own affair if it only watches.
    const std::exception_ptr before = failure_;
    at::Tensor result = hook.forward(tensor);
    if (!result.defined() || result.is_same(tensor)) {
      failure_ = before;
    }
    return result;
  }

  void on_call(std::string address) override { address_ = std::move(address); }

  void on_input(const Tracer& tracer, std::string_view name, const at::Tensor& tensor) override {
    const c10::impl::ExcludeDispatchKeyGuard untapped(kKeys);
    if (&tracer == &tracer_) {
      address_ = "the input " + std::string(name);
      guarded([&] { name_input(read(tensor), name); });
    }
  }

  void on_output(const Tracer& tracer, std::string_view name, const at::Tensor& tensor) override {
    const c10::impl::ExcludeDispatchKeyGuard untapped(kKeys);
    if (&tracer == &tracer_) {
      guarded([&] { program_.outputs.push_back({std::string(name), read(tensor)}); });
      recording_.outputs.push_back(tensor);
    }
  }

 private:
  /// Keeps the first failure for later. What happens around the forward cannot be one.
  void guarded(c10::function_ref<void()> work) {
    try {
      work();
    } catch (const std::exception&) {
      if (!failure_ && innermost_frame() != nullptr) {
        failure_ = std::current_exception();
      }
    }
  }

  [[noreturn]] void refuse(const std::string& cause) const {
    throw Error(function_, address_ + " " + cause);
  }

  ValueId read(const at::Tensor& tensor) {
    if (!is_dense(tensor)) {
      refuse(
          "has a sparse, nested, quantized or meta tensor, but only dense ones can be deployed.");
    }
    const std::optional<ValueId> value = aliases_.read(tensor);
    if (!value) {
      refuse("reads a view that was made without LibTorch's dispatcher.");
    }
    return *value;
  }

  void name_input(ValueId value, std::string_view name) {
    const auto input = std::ranges::find(program_.inputs, value, &Terminal::value);
    if (input == program_.inputs.end()) {
      return;  // A default of the model's own.
    }
    // Where inputs are only numbered, a keyword is the better name.
    if (!is_number(name) || is_number(input->name)) {
      input->name = name;
    }
    // Inputs take the order in which the model was given them.
    const auto position = input - program_.inputs.begin();
    if (position >= named_) {
      std::rotate(program_.inputs.begin() + named_, input, input + 1);
      const auto tensor = recording_.inputs.begin() + position;
      std::rotate(recording_.inputs.begin() + named_++, tensor, tensor + 1);
    }
  }

  /// Whether the values of an input, or chance, have gone into it.
  bool varies(ValueId value) {
    for (const Terminal& input : program_.inputs) {
      varies_[input.value] = true;
    }
    for (; followed_ < program_.steps.size(); ++followed_) {
      const Step& step = program_.steps[followed_];
      const bool any = step.is_random() ||
                       std::ranges::any_of(step.inputs(), [&](ValueId id) { return varies_[id]; });
      std::ranges::for_each(step.results, [&](ValueId result) { varies_[result] = any; });
    }
    return varies_[value];
  }

  /// Notes all that the step's arguments were computed from.
  void pin(const Step& step) {
    const auto pin_inputs = [this](const Step& reader) {
      std::ranges::for_each(reader.inputs(), [this](ValueId id) { pinned_[id] = true; });
    };
    pin_inputs(step);
    for (auto before = program_.steps.rbegin(); before != program_.steps.rend(); ++before) {
      if (std::ranges::any_of(before->results, [this](ValueId id) { return pinned_[id]; })) {
        pin_inputs(*before);
      }
    }
  }

  std::optional<Step> read_call(const Operator& op, c10::ArrayRef<c10::IValue> given,
                                const std::vector<at::Tensor>& tensors) {
    const bool reads_values = is_among(op.name,
                                       "item _local_scalar_dense is_nonzero equal allclose "
                                       "_nested_tensor_from_mask_left_aligned");
    if (op.ignored || (op.info->metatype == Metatype::kQuery && !reads_values)) {
      return std::nullopt;
    }
    if (op.name == "lift_fresh") {
      // A tensor that Python has just built, and that the model may go on to write.
      const at::Tensor& fresh = tensors[0];
      if (fresh.dim() > 0 || fresh.scalar_type() != at::kLong) {
        aliases_.add(fresh, program_.add_constant(fresh.clone()));
      }
      return std::nullopt;
    }
    Arg::List args;
    for (const c10::IValue& value : given) {
      std::optional<Arg> arg = to_arg(value, [this](const at::Tensor& x) { return read(x); });
      if (!arg) {
        refuse("has an argument of the type " + value.tagKind() + ", which cannot be deployed.");
      }
      args.push_back(std::move(*arg));
    }
    return Step(op.out_of_place.value_or(op.handle), std::move(args), address_);
  }

  bool shape_follows_values(const Step& step) {
    const auto is_mask = [&](ValueId id) { return program_[id].dtype == at::kBool && varies(id); };
    const std::vector<ValueId> inputs = step.inputs();
    if (step.is("index")) {
      return std::any_of(inputs.begin() + 1, inputs.end(), is_mask);
    }
    if (step.is("masked_select")) {
      return is_mask(inputs[1]);
    }
    if (step.is("repeat_interleave")) {
      return step["repeats"].is<ValueId>() && varies(step["repeats"].value());
    }
    const bool follows = step.is("one_hot") ? step["num_classes"] == Arg(-1)
                                            : step.op.hasTag(at::Tag::dynamic_output_shape) ||
                                                  step.is("nonzero_numpy _pack_padded_sequence") ||
                                                  (step.is("where") && step.args.size() == 1);
    return follows && std::ranges::any_of(inputs, [&](ValueId id) { return varies(id); });
  }

  void note_call(const Operator& op, Step step, const std::vector<at::Tensor>& tensors,
                 const std::vector<at::Tensor>& results) {
    if (specialized_ && ((results.empty() && !op.writes) || shape_follows_values(step))) {
      pin(step);
      for (const at::Tensor& result : results) {
        aliases_.add(result, program_.add_constant(result.clone()));
      }
      return;
    }
    if (results.empty() && !op.writes) {
      if (std::ranges::any_of(step.inputs(), [&](ValueId id) { return varies(id); })) {
        throw ValueDependence(function_,
                              address_ +
                                  " reads a value that depends on the inputs, as a "
                                  "branch on a tensor does. A flat program would hold "
                                  "only for the example; torch.where can choose instead.");
      }
      return;
    }
    if (shape_follows_values(step)) {
      throw ValueDependence(function_,
                            address_ + " gives a shape that depends on the values of the inputs.");
    }
    if (!std::ranges::all_of(results, is_dense)) {
      refuse("gives a sparse, nested, quantized or meta tensor, which cannot be deployed.");
    }
    if (op.name.starts_with("empty") || op.name.starts_with("new_empty")) {
      results[0].zero_();
    }
    const bool has_self = !step.args.empty() && step.args[0].is<ValueId>();
    const Value input = has_self ? program_[step.input()] : Value();
    std::vector<Value> values;
    std::ranges::transform(results, std::back_inserter(values), &Value::of);
    const at::Tensor self = has_self ? tensors[0] : at::Tensor();
    if (has_self && results.size() == 1 &&
        (is_identity(op, step, input, values[0]) || (!op.writes && results[0].is_same(self)))) {
      note_result(results[0], self, step.input(), nullptr);
      return;
    }
    if (specialized_ && step.is("copy") && step.args[1].is<ValueId>()) {
      // LibTorch has no derivative of copy.
      step = Step("aten::expand", {step.args[1], input.shape}, address_);
    }
    std::vector<Step> steps =
        results.empty() ? std::vector<Step>() : respell(op, step, input, values);
    if (steps.empty()) {
      add_whole(op, std::move(step), self, results);
      return;
    }
    for (size_t i = 0; i < steps.size(); ++i) {
      program_.append(std::move(steps[i]), values[i]);
      note_step(op, self, results[i]);
    }
  }

  void add_whole(const Operator& op, Step step, const at::Tensor& self,
                 const std::vector<at::Tensor>& results) {
    if (step.op.schema().is_mutable()) {
      refuse("writes into an argument, and has no form that does not.");
    }
    if (step.is("as_strided")) {
      refuse("depends on the layout of memory, which a deployed program chooses for itself.");
    }
    for (const at::Tensor& result : results) {
      step.results.push_back(program_.add(Value::of(result)));
    }
    const Step& added = program_.steps.emplace_back(std::move(step));
    if (results.size() == 1) {
      note_step(op, self, results[0]);
      return;
    }
    for (size_t i = 0; i < results.size(); ++i) {
      aliases_.add(results[i], added.results[i]);
    }
  }

  /// `result` came from the program's last step.
  void note_step(const Operator& op, const at::Tensor& self, const at::Tensor& result) {
    const Step& step = program_.steps.back();
    if (op.writes && !op.writes_metadata) {
      if (!self.defined() || !result.is_same(self)) {
        refuse("writes into an `out` argument, which cannot be deployed.");
      }
      if (!aliases_.write(self, step.result(), address_)) {
        refuse("writes into a weight or other state, but a deployed program has none.");
      }
    } else if (op.name.starts_with("empty") || op.name.starts_with("new_empty")) {
      aliases_.add(result, step.result(), Memory::kBlank);
    } else {
      note_result(result, self, step.result(), &step);
    }
  }

  void note_result(const at::Tensor& result, const at::Tensor& self, ValueId value,
                   const Step* step) {
    if (self.defined() && storage_of(result) == storage_of(self)) {
      aliases_.add_view(result, self, step);
    } else {
      aliases_.add(result, value);
    }
  }

  /// The readers of one tensor share a hook's result.
  ValueId add_open_hook(int64_t index, ValueId value) {
    const auto [known, first] = opened_.try_emplace({index, value});
    if (first) {
      known->second = program_.append({kOpenHook, {value, index}, address_}, program_[value]);
    }
    return known->second;
  }

  /// Activations become unsigned bytes, which is what x86 multiplies with signed weights.
  Rounding rounding_of(const Quantizer& quantizer, const Value& input, bool is_activation) {
    const Grid& grid = quantizer.grid();
    const at::Tensor scale = quantizer.scale().to(at::kFloat);
    std::optional<int64_t> axis;
    if (grid.axis && scale.numel() > 1) {
      axis = input.wrap(*grid.axis);
    }
    const auto [known, first] = roundings_.try_emplace({&quantizer, is_activation});
    if (first) {
      const bool is_signed = grid.low < 0 && !is_activation;
      const int64_t shift = grid.low < 0 && is_activation ? 128 : 0;
      const auto shaped = [&](const at::Tensor& x) {
        return axis ? x.flatten() : x.reshape(at::IntArrayRef());
      };
      const at::Tensor zero_point = quantizer.zero_point().add(shift);
      known->second = add_rounding(program_, shaped(scale),
                                   shaped(zero_point.to(is_signed ? at::kChar : at::kByte)), axis);
      known->second.low = grid.low + shift;
      known->second.high = grid.high + shift;
    }
    known->second.axis = axis;
    return known->second;
  }

  ValueId add_quantizer(const Quantizer& quantizer, ValueId value) {
    const Value input = program_[value];
    const Value floats{at::kFloat, input.shape};
    const Rounding rounding = rounding_of(quantizer, input, varies(value));
    const auto then = [&](const char* name, Arg second, const Value& result) {
      value = program_.append({name, {value, std::move(second)}, address_}, result);
    };
    const at::Tensor& smoothing = quantizer.smoothing();
    const auto [factors, first] = smoothings_.try_emplace(&quantizer);
    if (first && smoothing.defined()) {
      factors->second = program_.add_constant(smoothing.to(at::kFloat));
    }
    if (input.dtype != at::kFloat) {
      then("aten::to.dtype", at::kFloat, floats);
    }
    if (smoothing.defined()) {
      then("aten::div.Tensor", factors->second, floats);
    }
    value = program_.append(rounding.quantize(value, address_),
                            {rounding.zero_point.scalar_type(), input.shape});
    value = program_.append(rounding.dequantize(value, address_), floats);
    if (smoothing.defined()) {
      then("aten::mul.Tensor", factors->second, floats);
    }
    if (input.dtype != at::kFloat) {
      then("aten::to.dtype", input.dtype, input);
    }
    return value;
  }

  const Tracer& tracer_;
  std::string function_;
  bool specialized_;
  absl::flat_hash_map<const Hook*, int64_t> open_;
  absl::flat_hash_map<std::pair<int64_t, ValueId>, ValueId> opened_;
  Recording recording_;
  FlatProgram& program_ = recording_.program;
  Aliases aliases_{program_};
  std::string address_;
  std::exception_ptr failure_;
  int64_t named_ = 0;
  ValueMap<bool> pinned_{program_};
  ValueMap<bool> varies_{program_};
  /// The steps that `varies_` has been worked out for.
  size_t followed_ = 0;
  absl::flat_hash_map<std::pair<const Quantizer*, bool>, Rounding> roundings_;
  absl::flat_hash_map<const Quantizer*, ValueId> smoothings_;
};

}  // namespace

std::vector<at::Tensor> tensors_of(Example example) {
  std::vector<at::Tensor> tensors;
  const TensorMap list = [&](const at::Tensor& tensor) { return tensors.emplace_back(tensor); };
  map_in_place(example.args, list);
  map_in_place(example.kwargs, list);
  return tensors;
}

Recording record(const Network& net, const Example& example, std::string_view function,
                 const RecordOptions& options) {
  const PlainExecution plain;
  Recorder recorder(*net.tracer(), function, options);
  absl::flat_hash_map<const c10::TensorImpl*, std::string> keywords;
  for (const auto& [keyword, value] : example.kwargs) {
    if (value.isTensor()) {
      keywords[value.toTensor().unsafeGetTensorImpl()] = keyword;
    }
  }
  absl::flat_hash_set<const c10::TensorImpl*> seen;
  for (const at::Tensor& tensor : tensors_of(example)) {
    if (!is_dense(tensor)) {
      throw Error(function, "the example has a sparse, nested, quantized or meta tensor.");
    }
    if (seen.insert(tensor.unsafeGetTensorImpl()).second) {
      recorder.add_input(tensor, keywords[tensor.unsafeGetTensorImpl()]);
    } else if (!options.specialized) {
      throw Error(function, "the example gives one tensor for two inputs. Give each a copy.");
    }
  }
  {
    // The dry run's copies of the example are tapped too, and so are known for what they are.
    const Tapping tapping(recorder);
    net.dry_run(example);
  }
  return recorder.finish();
}

Recording record_path(Network& net, const Example& example, std::string_view function,
                      const RecordOptions& options) {
  try {
    return record(net, example, function, options);
  } catch (const UnrecordedPath&) {
    net.record(example);
    return record(net, example, function, options);
  }
}

}  // namespace netfold::detail::flat
