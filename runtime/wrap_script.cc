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

template <typename Call>
c10::IValue keeping_errors(NumberedForward& forward, const Call& call) {
  try {
    return forward.outputs_of(call);
  } catch (const std::exception& error) {
    forward.rethrow_cause(error);
    throw;
  }
}

c10::IValue run_forward(NumberedForward& forward, const jit::Module& module,
                        const Example& example) {
  return keeping_errors(forward, [&] {
    return detail::run_script(
        module, "forward",
        forward.inputs(bind_arguments(module, "forward", example.args, example.kwargs)));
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
    NumberedForward forward(session, {.training = is_training()});
    if (!forward_fn_) {
      run_forward(forward, module_, example);
      return;
    }
    Example given = forward.inputs(example.args);
    given.kwargs = forward.inputs(example.kwargs);
    keeping_errors(forward, [&] { return forward_fn_(given); });
  }

 private:
  jit::Module module_;
  decltype(WrapOptions::forward_fn) forward_fn_;
};

}  // namespace

ScriptNetwork::ScriptNetwork(const jit::Module& module, const Example& example,
                             const WrapOptions& options)
    : Network(std::make_shared<ScriptModel>(module, options.forward_fn), example, options),
      module_(module) {}

c10::IValue ScriptNetwork::forward(std::vector<c10::IValue> inputs, const Kwargs& kwargs) const {
  Example example(std::move(inputs));
  example.kwargs = kwargs;
  NumberedForward forward(tracer(), {.training = module_.is_training()});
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
  NumberedForward forward(tracer(), {.training = module_.is_training(), .partial = true});
  return keeping_errors(forward,
                        [&] { return call_script(owner, method, std::move(inputs), kwargs); });
}

c10::IValue call_script(const jit::Module& module, const std::string& method,
                        std::vector<c10::IValue> inputs, const ScriptNetwork::Kwargs& kwargs) {
  return detail::run_script(module, method,
                            bind_arguments(module, method, std::move(inputs), kwargs));
}

}  // namespace netfold
