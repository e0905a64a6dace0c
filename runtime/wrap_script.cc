#include <absl/strings/str_split.h>
#include <netfold/graph/error.h>
#include <netfold/runtime/detail/script_runner.h>
#include <netfold/runtime/wrap_script.h>

namespace netfold {
namespace {

namespace jit = torch::jit;

/// The module and every argument, defaults included.
jit::Stack bind_arguments(const jit::Module& module, const std::string& name, jit::Stack inputs,
                          const ScriptNetwork::Kwargs& kwargs) {
  const std::optional<jit::Method> method = module.find_method(name);
  if (!method) {
    std::vector<std::string> names;
    std::ranges::transform(module.get_methods(), std::back_inserter(names), &jit::Method::name);
    throw Error("Network", "the TorchScript module has no method \"" + name + "\"." +
                               nearest_names(name, names));
  }
  inputs.insert(inputs.begin(), module._ivalue());
  method->function().getSchema().checkAndNormalizeInputs(inputs, {kwargs.begin(), kwargs.end()});
  return inputs;
}

void add_names(const c10::IValue& value, const std::string& name, std::vector<std::string>& names) {
  if (value.isTensor() && value.toTensor().defined()) {
    names.push_back(name);
  } else if (value.isTuple() || value.isList()) {
    const auto items =
        value.isList() ? value.toListRef() : value.toTupleRef().elements().asArrayRef();
    for (size_t index = 0; index < items.size(); ++index) {
      add_names(items[index], absl::StrCat(name, ".", index), names);
    }
  } else if (value.isGenericDict()) {
    for (const auto& item : value.toGenericDict()) {
      add_names(
          item.value(),
          name + "." + (item.key().isString() ? item.key().toStringRef() : c10::str(item.key())),
          names);
    }
  }
}

/// Passes the tensors in `value` through their input or output nodes. They have the names that
/// Python gives them, so that a checkpoint serves both languages.
c10::IValue pass(Forward& forward, decltype(&Forward::input) side, const c10::IValue& value,
                 const std::string& name) {
  std::vector<std::string> names;
  add_names(value, name, names);
  auto next = names.begin();
  return detail::map_tensors(
      value, [&](const at::Tensor& tensor) { return (forward.*side)(*next++, tensor); });
}

/// `first` is the position of the first of `values` among the arguments of the module's forward.
jit::Stack pass_inputs(Forward& forward, const jit::Module& module, jit::Stack values,
                       size_t first) {
  const std::optional<jit::Method> method = module.find_method("forward");
  const auto arguments = method ? std::span(method->function().getSchema().arguments())
                                : std::span<const c10::Argument>();
  for (c10::IValue& value : values) {
    value = pass(forward, &Forward::input, value,
                 first < arguments.size() ? arguments[first].name() : std::to_string(first - 1));
    ++first;
  }
  return values;
}

template <typename Call>
c10::IValue keeping_errors(Forward& forward, const Call& call) {
  try {
    c10::IValue result = pass(forward, &Forward::output, call(), "");
    forward.finish();
    return result;
  } catch (const std::exception& error) {
    forward.rethrow_cause(error);
    throw;
  }
}

c10::IValue run_forward(Forward& forward, const jit::Module& module, const Example& example) {
  return keeping_errors(forward, [&] {
    return detail::run_script(
        module, "forward",
        pass_inputs(forward, module,
                    bind_arguments(module, "forward", example.args, example.kwargs), 0));
  });
}

void expose_script(const jit::Module& module, torch::nn::Module& into) {
  for (const auto& [name, tensor] : module.named_parameters(false)) {
    into.register_parameter(name, tensor, tensor.requires_grad());
  }
  for (const auto& [name, tensor] : module.named_buffers(false)) {
    into.register_buffer(name, tensor);
  }
  for (const auto& [name, child] : module.named_children()) {
    expose_script(child, *into.register_module(name, std::make_shared<torch::nn::Module>()));
  }
}

class ScriptModel : public Model {
 public:
  ScriptModel(const jit::Module& module, decltype(WrapOptions::forward_fn) forward_fn)
      : module_(module), forward_fn_(std::move(forward_fn)) {}

  ModuleTree describe(ModuleTree tree) const override {
    detail::describe_script(tree, kNoModule, "", module_);
    return tree;
  }
  bool guesses_scopes() const override { return false; }
  bool is_training() const override { return module_.is_training(); }
  void train(bool on) override { module_.train(on); }
  std::function<void()> save_state() override { return detail::save_script_state(module_); }
  void expose(torch::nn::Module& network) const override { expose_script(module_, network); }

  void run(detail::Session& session, const Example& example) override {
    Forward forward(session, {.training = is_training()});
    if (!forward_fn_) {
      run_forward(forward, module_, example);
      return;
    }
    Example given = pass_inputs(forward, module_, example.args, 1);
    for (const auto& [keyword, value] : example.kwargs) {
      given.kwargs[keyword] = pass(forward, &Forward::input, value, keyword);
    }
    keeping_errors(forward, [&] { return forward_fn_(given); });
  }

 private:
  jit::Module module_;
  decltype(WrapOptions::forward_fn) forward_fn_;
};

}  // namespace

ScriptNetwork::ScriptNetwork(const jit::Module& module, const Example& example,
                             const WrapOptions& options)
    : Network(adapt(module, options.forward_fn), example, options), module_(module) {}

std::shared_ptr<Model> ScriptNetwork::adapt(const jit::Module& module,
                                            decltype(WrapOptions::forward_fn) forward_fn) {
  return std::make_shared<ScriptModel>(module, std::move(forward_fn));
}

c10::IValue ScriptNetwork::forward(std::vector<c10::IValue> inputs, const Kwargs& kwargs) const {
  Example example(std::move(inputs));
  example.kwargs = kwargs;
  OutputListener listener = announce_forward([&](detail::Session& session, ForwardOptions again) {
    Forward forward(session, std::move(again));
    run_forward(forward, module_, model()->copy(example));
  });
  Forward forward(tracer(), {.training = module_.is_training(), .on_outputs = std::move(listener)});
  return run_forward(forward, module_, example);
}

c10::IValue ScriptNetwork::run_method(const std::string& name, std::vector<c10::IValue> inputs,
                                      const Kwargs& kwargs) const {
  if (name == "forward") {
    return forward(std::move(inputs), kwargs);
  }
  std::vector<std::string> path = absl::StrSplit(name, '.');
  const std::string method = path.back();
  path.pop_back();
  modules()->module_named(absl::StrJoin(path, "."), "run_method");
  jit::Module owner = module_;
  for (const std::string& field : path) {
    owner = owner.attr(field).toModule();
  }
  Forward forward(tracer(), {.training = module_.is_training(), .partial = true});
  return keeping_errors(forward,
                        [&] { return call_script(owner, method, std::move(inputs), kwargs); });
}

c10::IValue call_script(const jit::Module& module, const std::string& method,
                        std::vector<c10::IValue> inputs, const ScriptNetwork::Kwargs& kwargs) {
  return detail::run_script(module, method,
                            bind_arguments(module, method, std::move(inputs), kwargs));
}

}  // namespace netfold
